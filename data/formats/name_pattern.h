// A NamePattern takes an image's label from its file name, with the regular expression that
// --label_from gives.

#pragma once

#include <functional>

#include "data/formats/scan.h"

namespace trainerd::inline data {

// The label is missing if the name does not match.
using NamePattern = std::function<Label(const std::string& file_name)>;

// --label_from takes "folder", "table" or a pattern.
bool is_name_pattern(std::string_view label_from);
// This throws BadInput unless the expression is valid and has one group.
NamePattern name_pattern(const std::string& expression);

}  // namespace trainerd::inline data
