#include "data/formats/target_cells.h"

#include <cmath>

#include "base/json.h"
#include "base/text.h"

namespace trainerd::inline data {

std::optional<std::vector<std::string>> bracketed_items(std::string_view text) {
  if (!text.starts_with('[') || !text.ends_with(']')) return std::nullopt;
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
  std::ranges::replace(text, ',', '.');
  const std::optional<double> number = parse_number<double>(text);
  // The square of a larger number would overflow when the deviation is computed.
  return number && std::abs(*number) < 1e30 ? number : std::nullopt;
}

bool may_have_thousands(std::string_view cell) {
  if (cell.starts_with('-')) cell.remove_prefix(1);
  const std::size_t comma = cell.find(',');
  return comma >= 1 && comma <= 3 && cell[0] != '0' && cell.size() == comma + 4;
}

}  // namespace trainerd::inline data
