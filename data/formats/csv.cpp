#include "data/formats/csv.h"

#include <map>

#include "base/text.h"

namespace trainerd {

CsvReader::CsvReader(std::string_view text) : unread_(text) {
  constexpr std::string_view kExcelsHint = "sep=";
  if (text.starts_with(kExcelsHint) && text.find('\n') == kExcelsHint.size() + 1) {
    separator_ = text[kExcelsHint.size()];
    unread_.remove_prefix(kExcelsHint.size() + 1);
  } else {
    separator_ = separator_of(text);
  }
}

// The one that cuts the most of the first rows alike.
char CsvReader::separator_of(std::string_view text) {
  constexpr Index kRows = 100;
  char best = ' ';
  Index most_alike = 0;
  for (const char separator : {'\t', ';', ',', '|'}) {
    CsvReader reader(text.substr(0, 1 << 16), separator);
    std::map<std::size_t, Index> rows_by_cells;
    Index rows = 0;
    for (std::optional<CsvRow> row; rows < kRows && (row = reader.next()); ++rows) {
      if (row->cells.size() > 1) ++rows_by_cells[row->cells.size()];
    }
    for (const auto& [cells, alike] : rows_by_cells) {
      if (alike <= most_alike || 4 * alike < rows) continue;
      best = separator;
      most_alike = alike;
    }
  }
  return best;
}

std::optional<CsvRow> CsvReader::next() {
  while (!unread_.empty()) {
    CsvRow row{line_, {}};
    if (separator_ == ' ') {
      take_spaced_cells(row);
    } else {
      row.cells.push_back(take_cell(row));
      while (unread_.starts_with(separator_)) {
        unread_.remove_prefix(1);
        row.cells.push_back(take_cell(row));
      }
    }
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
  const std::size_t gap = std::min(line.find_last_of(" \t"), line.size());
  row.cells = {std::string(trim(line.substr(0, gap))), std::string(trim(line.substr(gap)))};
  unread_.remove_prefix(end);
}

std::string CsvReader::take_cell(CsvRow& row) {
  while (unread_.starts_with(' ')) unread_.remove_prefix(1);
  std::string cell;
  // A doubled quote closes one stretch and opens the next.
  for (bool is_first = true; unread_.starts_with('"'); is_first = false) {
    if (!is_first) cell += '"';
    const std::size_t end = unread_.find('"', 1);
    if (end == std::string_view::npos) {
      row.has_open_quote = true;
      break;
    }
    const std::string_view stretch = unread_.substr(1, end - 1);
    line_ += std::count(stretch.begin(), stretch.end(), '\n');
    cell += stretch;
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

}  // namespace trainerd
