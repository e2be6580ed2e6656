#include "data/formats/table_text.h"

#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "base/json_depth.h"
#include "base/text.h"
#include "data/formats/names.h"

namespace trainerd::inline data {
namespace {

void append_csv_cell(std::string_view cell, std::string& csv) {
  csv += '"';
  for (const char c : cell) csv.append(c == '"' ? 2 : 1, c == '\n' ? ' ' : c);
  csv += "\",";
}

// A list of one label is that label. Longer lists keep their brackets, which mark them as tags.
std::string json_cell(const nlohmann::json& value) {
  if (value.is_array() && value.size() == 1) return json_cell(value[0]);
  if (value.is_null() || (value.is_array() && value.empty())) return "";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

// Each line becomes one row, so that messages give the right line numbers.
std::string json_lines_as_csv(std::string_view text) {
  constexpr Index kMaxDepth = 32;
  constexpr std::size_t kMaxKeys = 256;
  std::vector<std::string> keys;
  std::string rows;
  for (std::size_t end = 0; !text.empty(); text.remove_prefix(std::min(end + 1, text.size()))) {
    end = std::min(text.find('\n'), text.size());
    const std::string_view line = trim(text.substr(0, end));
    const nlohmann::json object = json_depth(line) > kMaxDepth
                                      ? nlohmann::json()
                                      : nlohmann::json::parse(line, nullptr, false);
    if (object.is_object()) {
      for (const auto& [key, value] : object.items()) {
        if (keys.size() < kMaxKeys && std::ranges::count(keys, key) == 0) keys.push_back(key);
      }
      for (const std::string& key : keys)
        append_csv_cell(object.contains(key) ? json_cell(object[key]) : "", rows);
    } else if (!line.empty()) {
      // A cell past the last column marks the line as malformed.
      rows.append(kMaxKeys, ',').append("?");
    }
    rows += '\n';
  }
  std::string header;
  for (const std::string& key : keys) append_csv_cell(key, header);
  return header + '\n' + rows;
}

}  // namespace

TableText::TableText(const Storage& storage, const Path& path)
    : is_json_(extension_of(path.native()) == "jsonl") {
  if (storage.stat(path).value_or(FileInfo()).size > kMaxBytes)
    throw BadInput("is larger than the limit of {}", format_bytes(kMaxBytes));
  std::optional<std::string> text = plain_text(storage.read_start(path, kMaxBytes).value_or(""));
  if (!text) throw BadInput("is not text. Save it as CSV");
  text_ = as_utf8(std::move(*text));
  if (is_json_) text_ = json_lines_as_csv(text_);
}

CsvReader TableText::rows(Spacing spacing) const {
  return is_json_ ? CsvReader(text_, ',', 0) : CsvReader(text_, spacing);
}

}  // namespace trainerd::inline data
