#include "daemon/config/settings.h"

#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "daemon/config/flag_file.h"

namespace trainerd::config {
namespace {

const Flag& flag_named(std::string_view name) {
  const Flag* flag = find_flag(name);
  ensure(flag != nullptr, "settings name known flags");
  return *flag;
}

std::string percent_encoded(std::string_view text) {
  std::string encoded;
  for (const unsigned char byte : text) {
    const bool is_plain = byte > ' ' && byte < 0x7F && byte != '%';
    encoded += is_plain ? std::string(1, static_cast<char>(byte)) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    if (byte == '%' && i + 2 < text.size()) {
      std::from_chars(&text[i + 1], &text[i + 1] + 2, byte, 16);
      i += 2;
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

}  // namespace

void Settings::set(std::string_view name, std::string_view text) {
  const Flag& flag = flag_named(name);
  const std::string value = text.empty() ? "" : canonical_value(flag, text);
  taken_back_.erase(flag.name);
  // tf_cnn_benchmarks' scripts ask for the default batch size with a zero.
  if (value.empty() || (value == "0" && name.ends_with("batch_size"))) {
    values_.erase(flag.name);
  } else {
    values_[flag.name] = value;
  }
}

void Settings::take_back(std::string_view name) {
  const Flag& flag = flag_named(name);
  set(name, "");
  // A saved run cannot lose its model, and has long since read the weights that it began with.
  const bool is_origin =
      is_among(flag.name, {"model", "model_text", "init_weights", "checkpoint", "weights_key"});
  if (flag.is_saved() && !is_origin) taken_back_.emplace(flag.name);
}

void Settings::set_number(std::string_view name, double value) {
  set(name, fmt::format("{:.12g}", value));
}

std::string Settings::text(std::string_view name) const {
  const auto found = values_.find(name);
  return found != values_.end() ? found->second : flag_named(name).default_value;
}

Index Settings::integer(std::string_view name) const {
  return parse_number<Index>(text(name)).value_or(0);
}

double Settings::real(std::string_view name) const {
  return parse_number<double>(text(name)).value_or(0);
}

std::optional<Path> Settings::path(std::string_view name) const {
  return has(name) ? std::optional<Path>(text(name)) : std::nullopt;
}

std::vector<std::string> Settings::list(std::string_view name) const {
  std::vector<std::string> lines = split(text(name), '\n');
  std::erase(lines, "");
  return lines;
}

std::vector<double> Settings::numbers(std::string_view name) const {
  std::vector<double> numbers;
  if (!has(name)) return numbers;
  for (const std::string& word : split(text(name), ',')) {
    const std::optional<double> number = parse_number<double>(trim(word));
    if (!number || !std::isfinite(*number)) {
      throw BadInput("--{} takes numbers with commas between them, not '{}'", name,
                     printable(text(name)));
    }
    numbers.push_back(*number);
  }
  return numbers;
}

Settings Settings::over(const Settings& lower) const {
  Settings merged = *this;
  merged.values_.insert(lower.values_.begin(), lower.values_.end());
  merged.taken_back_.insert(lower.taken_back_.begin(), lower.taken_back_.end());
  std::erase_if(merged.taken_back_, [&](const std::string& name) { return merged.has(name); });
  return merged;
}

Settings Settings::as_allowed_by(const Settings& given) const {
  Settings allowed = *this;
  for (const std::string& name : given.taken_back_) allowed.take_back(name);
  return allowed;
}

Settings Settings::only(const Filter& wanted) const {
  Settings kept = *this;
  std::erase_if(kept.values_, [&](const auto& entry) { return !wanted(flag_named(entry.first)); });
  std::erase_if(kept.taken_back_, [&](const auto& name) { return !wanted(flag_named(name)); });
  return kept;
}

Settings Settings::defaults() {
  Settings all;
  for (const FlagGroup& group : flag_groups()) {
    for (const Flag& flag : group.flags) all.set(flag.name, flag.default_value);
  }
  return all.only([](const Flag& flag) { return flag.scope < Flag::Scope::foreign; });
}

std::string Settings::encode() const {
  std::vector<std::string> words;
  words.reserve(values_.size());
  for (const auto& [name, value] : values_) {
    words.push_back(fmt::format("{}={}", name, percent_encoded(value)));
  }
  return join(words, " ");
}

Settings Settings::decode(std::string_view line) {
  Settings settings;
  for (const std::string& word : split(line, ' ')) {
    const std::size_t equals = word.find('=');
    if (equals == std::string::npos) continue;
    const std::string name = word.substr(0, equals);
    if (find_flag(name) == nullptr) {
      throw BadInput("the run was saved with --{}, which only a later trainerd knows", name);
    }
    settings.set(name, percent_decoded(word.substr(equals + 1)));
  }
  return settings;
}

std::map<std::string, std::string, std::less<>> Settings::as_pairs() const {
  auto pairs = values_;
  for (const std::string& name : taken_back_) pairs[name] = "";
  return pairs;
}

std::vector<std::string> Settings::as_words() const {
  std::vector<std::string> words;
  words.reserve(values_.size() + taken_back_.size());
  for (const auto& [name, value] : as_pairs()) words.push_back(fmt::format("--{}={}", name, value));
  return words;
}

std::string Settings::as_flag_file() const {
  const auto pairs = as_pairs();
  std::string file;
  for (const FlagGroup& group : flag_groups()) {
    for (const Flag& flag : group.flags) {
      if (!pairs.contains(flag.name) || flag.scope >= Flag::Scope::action) continue;
      const std::string& value = pairs.at(flag.name);
      // Only weights can supply a flag to a new run, and they supply no path.
      if (value.empty() && flag.type.kind == Flag::Type::Kind::path) continue;
      file += flag_file_line(flag, value)
                  .value_or(fmt::format("# --{} does not fit on a line: {}", flag.name,
                                        percent_encoded(value))) +
              "\n";
    }
  }
  return file;
}

}  // namespace trainerd::config
