#include "data/formats/csv.h"

#include <map>

#include "base/text.h"

namespace trainerd::inline data {

const std::string& CsvRow::cell(Index column) const {
  static const std::string empty;
  return column < std::ssize(cells) ? cells[column] : empty;
}

CsvReader::CsvReader(std::string_view text, Spacing spacing) : unread_(text), spacing_(spacing) {
  constexpr std::string_view kExcelHint = "sep=";
  if (text.starts_with(kExcelHint) && text.find('\n') == kExcelHint.size() + 1) {
    separator_ = text[kExcelHint.size()];
    unread_.remove_prefix(kExcelHint.size() + 1);
  } else {
    separator_ = separator_of(text);
  }
}

// The best separator gives the same number of cells in the most rows.
char CsvReader::separator_of(std::string_view text) {
  constexpr Index kRows = 100;
  char best = ' ';
  Index best_rows = 0;
  for (const char separator : {'\t', ';', ',', '|'}) {
    CsvReader reader(text.substr(0, 1 << 16), separator, 1);
    std::map<std::size_t, Index> rows_by_cells;
    Index rows = 0;
    for (std::optional<CsvRow> row; rows < kRows && (row = reader.next()); ++rows) {
      if (row->cells.size() > 1) ++rows_by_cells[row->cells.size()];
    }
    for (const auto& [cells, matching_rows] : rows_by_cells) {
      if (matching_rows <= best_rows || 4 * matching_rows < rows) continue;
      best = separator;
      best_rows = matching_rows;
    }
  }
  return best;
}

std::optional<CsvRow> CsvReader::next() {
  while (!unread_.empty()) {
    CsvRow row{line_, {}, false, unread_};
    if (separator_ == ' ') {
      take_spaced_cells(row);
    } else {
      row.cells.push_back(take_cell(row));
      while (unread_.starts_with(separator_)) {
        unread_.remove_prefix(1);
        row.cells.push_back(take_cell(row));
      }
    }
    row.text.remove_suffix(unread_.size());
    if (!unread_.empty()) unread_.remove_prefix(1);
    ++line_;
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    if (!row.cells.empty()) return row;
  }
  return std::nullopt;
}

void CsvReader::take_spaced_cells(CsvRow& row) {
  const std::size_t end = std::min(unread_.find('\n'), unread_.size());
  const std::string_view line = trim(unread_.substr(0, end));
  unread_.remove_prefix(end);
  const std::size_t gap = std::min(spacing_ == Spacing::last_space    ? line.find_last_of(" \t")
                                   : spacing_ == Spacing::first_space ? line.find_first_of(" \t")
                                                                      : line.size(),
                                   line.size());
  const std::string_view rest = trim(line.substr(gap));
  row.cells = {std::string(trim(line.substr(0, gap)))};
  // Several words after the path are one label, such as "Boeing 707", unless all are numbers.
  std::vector<std::string> words = split(rest, ' ');
  std::erase(words, "");
  if (!std::all_of(words.begin(), words.end(), parse_number<double>)) words = {std::string(rest)};
  row.cells.insert(row.cells.end(), words.begin(), words.end());
}

std::string CsvReader::take_cell(CsvRow& row) {
  while (unread_.starts_with(' ')) unread_.remove_prefix(1);
  std::string cell;
  // A doubled quote ends one quoted part and starts the next.
  for (bool is_first = true; unread_.starts_with('"'); is_first = false) {
    if (!is_first) cell += '"';
    const std::size_t end = unread_.find('"', 1);
    if (end == std::string_view::npos) {
      row.has_open_quote = true;
      break;
    }
    const std::string_view quoted = unread_.substr(1, end - 1);
    line_ += std::ranges::count(quoted, '\n');
    cell += quoted;
    unread_.remove_prefix(end + 1);
  }
  std::size_t end = 0;
  while (end < unread_.size() && unread_[end] != separator_ && unread_[end] != '\n') ++end;
  cell += unread_.substr(0, end);
  unread_.remove_prefix(end);
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  std::string_view bare = trim(cell);
  if (bare.starts_with(kNoBreakSpace)) bare.remove_prefix(kNoBreakSpace.size());
  if (bare.ends_with(kNoBreakSpace)) bare.remove_suffix(kNoBreakSpace.size());
  return std::string(bare);
}

}  // namespace trainerd::inline data
