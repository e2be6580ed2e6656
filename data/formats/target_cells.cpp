#include "data/formats/target_cells.h"

#include <cmath>
#include <regex>

#include "base/json.h"
#include "base/text.h"

namespace trainerd::inline data {
namespace {

std::optional<double> decimal_in(std::string text) {
  std::ranges::replace(text, ',', '.');
  return parse_number<double>(text);
}

// Spreadsheets save a number as they show it, such as 1,040.5 or 1 040,5.
std::optional<double> grouped_number_in(const std::string& text) {
  constexpr std::size_t kLongest = 64;
  static const std::regex grouped(
      "(-?[1-9]\\d{0,2}([,.' ]|\u00a0|\u202f)\\d{3}(?:\\2\\d{3})*)((?!\\2)[.,]\\d+)?");
  std::smatch parts;
  if (text.size() > kLongest || !std::regex_match(text, parts, grouped)) return std::nullopt;
  std::string digits = parts[1];
  std::erase_if(digits, [](char c) { return c != '-' && (c < '0' || c > '9'); });
  return decimal_in(digits + parts[3].str());
}

}  // namespace

std::optional<std::vector<std::string>> bracketed_items(std::string_view text) {
  if (is_among(text, {"()", "set()"})) return std::vector<std::string>();
  // A tag such as "(other)" is no tuple, because Python quotes a tuple's items.
  const bool is_tuple_or_set = (text.starts_with("('") && text.ends_with(')')) ||
                               (text.starts_with("{'") && text.ends_with('}'));
  if (!is_tuple_or_set && !(text.starts_with('[') && text.ends_with(']'))) return std::nullopt;
  if (auto items = json_list_in(text)) return items;
  std::vector<std::string> items;
  for (text = trim(text.substr(1, text.size() - 2)); !text.empty();) {
    // NumPy puts only spaces between its items.
    const bool is_quoted = text[0] == '\'' || text[0] == '"';
    const std::size_t end =
        is_quoted ? text.find(text[0], 1)
                  : text.find(measurement_in(text.substr(0, text.find(' '))) ? ' ' : ',');
    items.emplace_back(trim(is_quoted ? text.substr(1, end - 1) : text.substr(0, end)));
    if (!is_quoted && items.back().ends_with(',')) items.back().pop_back();
    text = end == text.npos ? "" : trim(text.substr(end + 1));
    if (text.starts_with(',')) text = trim(text.substr(1));
  }
  return items;
}

std::optional<double> measurement_in(std::string_view cell) {
  std::string text(trim(cell));
  if (text.starts_with('+')) text.erase(0, 1);
  constexpr std::string_view kMinusSign = "\u2212";
  if (text.starts_with(kMinusSign)) text.replace(0, kMinusSign.size(), "-");
  std::optional<double> number = decimal_in(text);
  if (!number) number = grouped_number_in(text);
  // The square of a larger number would overflow when the deviation is computed.
  return number && std::abs(*number) < 1e30 ? number : std::nullopt;
}

void NumberMarks::add(std::string_view cell) {
  const std::size_t last = cell.find_last_of(".,");
  if (!measurement_in(cell)) return;
  if (last == cell.npos) {
    has_bare_integer_ = true;
    return;
  }
  const std::size_t first = cell.find_first_of(".,");
  const std::size_t digits = cell.find_first_of("0123456789");
  const bool is_comma = cell[last] == ',';
  if (first != last) {
    (cell[first] == ',' ? commas_group_ : points_group_) = true;
    if (cell[first] != cell[last]) (is_comma ? has_decimal_comma_ : has_decimal_point_) = true;
  } else if (last > digits && last - digits <= 3 && cell[digits] != '0' &&
             cell.size() == last + 4) {
    (is_comma ? doubtful_comma_ : doubtful_point_) = cell;
  } else {
    (is_comma ? has_decimal_comma_ : has_decimal_point_) = true;
  }
}

std::string NumberMarks::doubtful_cell(bool expects_decimal_comma) const {
  const bool doubts_points = points_group_ || (expects_decimal_comma && !has_decimal_point_);
  if (doubts_points && !doubtful_point_.empty()) return doubtful_point_;
  // A column with three fixed decimals would have them on its whole numbers too.
  const bool trusts_commas = has_decimal_comma_ || (expects_decimal_comma && !has_bare_integer_);
  return commas_group_ || !trusts_commas ? doubtful_comma_ : "";
}

}  // namespace trainerd::inline data
