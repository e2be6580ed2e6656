#include "base/json.h"

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace trainerd {

std::string json_object(const JsonFields& fields) {
  const auto dump = [](const auto& value) {
    return nlohmann::json(value).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  };
  std::vector<std::string> members;
  members.reserve(fields.size());
  for (const auto& [name, value] : fields) {
    members.push_back(dump(name).append(": ").append(std::visit(dump, value)));
  }
  return std::string("{").append(join(members, ", ")).append("}");
}

std::map<std::string, JsonValue> parse_json_object(std::string_view text, const std::string& key) {
  std::map<std::string, JsonValue> fields;
  const nlohmann::json whole = nlohmann::json::parse(text, nullptr, false);
  const nlohmann::json& object = !key.empty() && whole.contains(key) ? whole[key] : whole;
  if (!object.is_object()) return fields;
  for (const auto& [name, value] : object.items()) {
    if (value.is_number_integer()) fields[name] = value.get<Index>();
    if (value.is_number_float()) fields[name] = value.get<double>();
    if (value.is_string()) fields[name] = value.get<std::string>();
  }
  return fields;
}

std::optional<std::vector<std::string>> json_list_in(std::string_view text,
                                                     const std::string& key) {
  const nlohmann::json whole = nlohmann::json::parse(text, nullptr, false);
  const nlohmann::json& list = whole.contains(key) ? whole[key] : whole;
  if (!list.is_array()) return std::nullopt;
  std::vector<std::string> items;
  for (const nlohmann::json& item : list) {
    if (item.is_structured()) return std::nullopt;
    items.push_back(item.is_string() ? item.get<std::string>() : item.dump());
  }
  return items;
}

std::string json_strings(const std::vector<std::string>& strings) {
  return nlohmann::json(strings).dump();
}

std::vector<std::string> json_strings_in(std::string_view text, const std::string& key) {
  const nlohmann::json whole = nlohmann::json::parse(text, nullptr, false);
  const auto is_string = [](const nlohmann::json& item) { return item.is_string(); };
  std::vector<std::string> strings;
  for (std::vector pending{&whole}; !pending.empty();) {
    const nlohmann::json& value = *pending.back();
    pending.pop_back();
    if (value.is_array() && std::all_of(value.begin(), value.end(), is_string)) {
      strings.insert(strings.end(), value.begin(), value.end());
    }
    if (!value.is_object()) continue;
    for (const auto& [name, member] : value.items()) {
      if (name == key || member.is_object()) pending.push_back(&member);
    }
  }
  return strings;
}

}  // namespace trainerd
