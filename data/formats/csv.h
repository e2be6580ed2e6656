#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/index.h"

namespace trainerd {

struct CsvRow {
  Index line = 0;
  std::vector<std::string> cells;  // Trimmed, and without the empty ones at the end.
  bool has_open_quote = false;
};

// The rows of text whose lines end in "\n". Cells are separated by commas, semicolons, tabs or
// bars, or else there are two, with the last space between them. Blank rows are passed over.
class CsvReader {
 public:
  explicit CsvReader(std::string_view text);

  std::optional<CsvRow> next();

 private:
  CsvReader(std::string_view text, char separator) : unread_(text), separator_(separator) {}

  static char separator_of(std::string_view text);
  std::string take_cell(CsvRow& row);
  void take_spaced_cells(CsvRow& row);

  std::string_view unread_;
  char separator_;
  Index line_ = 1;
};

}  // namespace trainerd
