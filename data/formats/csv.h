// CsvReader parses CSV text whose lines end in "\n", and skips blank rows. It detects a comma,
// semicolon, tab or bar as the separator. Without one, spaces separate the cells.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/index.h"

namespace trainerd::inline data {

struct CsvRow {
  Index line = 0;
  std::vector<std::string> cells;  // Cells are trimmed, and trailing empty ones are dropped.
  bool has_open_quote = false;
  std::string_view text{};  // This is the row as it stands in the file.

  const std::string& cell(Index column) const;  // A column past the end is empty.
};

// Paths and labels may contain spaces too, so a line with no other separator has several readings.
enum class Spacing { last_space, whole_line, first_space };

class CsvReader {
 public:
  explicit CsvReader(std::string_view text, Spacing spacing = Spacing::last_space);
  CsvReader(std::string_view text, char separator, Index first_line)
      : unread_(text), separator_(separator), line_(first_line) {}

  char separator() const { return separator_; }
  std::optional<CsvRow> next();

 private:
  static char separator_of(std::string_view text);
  std::string take_cell(CsvRow& row);
  void take_spaced_cells(CsvRow& row);

  std::string_view unread_;
  char separator_;
  Spacing spacing_ = Spacing::last_space;
  Index line_ = 1;
};

}  // namespace trainerd::inline data
