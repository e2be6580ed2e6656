// These functions read tags and measurements from text. Until the data is assembled, a sample's
// targets are the text of its Label: either a list in brackets, or its cells on separate lines.

#pragma once

#include <optional>
#include <string>
#include <vector>

namespace trainerd::inline data {

// A list in JSON's or Python's form, such as ['cat', 'sea lion'], gives its items.
std::optional<std::vector<std::string>> bracketed_items(std::string_view text);

// This takes a decimal point or a decimal comma. The result is empty unless the number is finite.
std::optional<double> measurement_in(std::string_view cell);
// In a cell such as 1,250 the comma could also separate thousands.
bool may_have_thousands(std::string_view cell);

}  // namespace trainerd::inline data
