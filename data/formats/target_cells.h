// These functions read tags and measurements from text. Until the data is assembled, a sample's
// targets are the text of its Label: either a list in brackets, or its cells on separate lines.

#pragma once

#include <optional>
#include <string>
#include <vector>

namespace trainerd::inline data {

// A list in JSON's or Python's form, such as ['cat', 'sea lion'], gives its items.
std::optional<std::vector<std::string>> bracketed_items(std::string_view text);

// This takes a decimal point or a decimal comma, and marks between the thousands. A lone point or
// comma counts as the decimal mark. The result is empty unless the number is finite.
std::optional<double> measurement_in(std::string_view cell);

// In a cell such as 1,250 the mark could also separate thousands. The column's other cells may
// settle that.
class NumberMarks {
 public:
  void add(std::string_view cell);
  // This returns a cell that `measurement_in` might misread, or nothing.
  std::string doubtful_cell(bool expects_decimal_comma) const;

 private:
  std::string doubtful_comma_;
  std::string doubtful_point_;
  bool has_decimal_comma_ = false;
  bool has_decimal_point_ = false;
  bool has_bare_integer_ = false;
  bool commas_group_ = false;
  bool points_group_ = false;
};

}  // namespace trainerd::inline data
