#include "data/formats/name_pattern.h"

#include <regex>

#include "base/text.h"

namespace trainerd::inline data {

bool is_name_pattern(std::string_view label_from) {
  return !is_among(label_from, {"", "folder", "table"});
}

NamePattern name_pattern(const std::string& expression) try {
  constexpr std::size_t kMaxLength = 500;
  if (expression.size() > kMaxLength)
    throw BadInput("the pattern of --label_from is longer than {} characters", kMaxLength);
  const std::regex pattern(expression);
  if (pattern.mark_count() != 1) {
    throw BadInput(
        "--label_from takes folder, table, or a regular expression with the label in one pair of "
        "parentheses, such as '^([a-z]+)_'. '{}' is none of these",
        expression);
  }
  return [pattern](const std::string& file_name) {
    std::smatch match;
    return std::regex_search(file_name, match, pattern) ? Label::of(match.str(1)) : Label();
  };
} catch (const std::regex_error&) {
  throw BadInput("--label_from={} is not a valid regular expression", expression);
}

}  // namespace trainerd::inline data
