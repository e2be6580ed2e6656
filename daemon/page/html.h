#pragma once

#include <string>
#include <vector>

#include "base/index.h"

namespace trainerd {

// Users' text, safe within an element or a quoted attribute.
std::string html(std::string_view text);
std::string as_data_url(std::string_view type, std::string_view bytes);
// "97.3%"
std::string percent(double share);

// The cells are HTML. A title that begins with '>' marks a column of numbers.
std::string table(const std::vector<std::string>& titles,
                  const std::vector<std::vector<std::string>>& rows);

// It runs no script and loads nothing.
std::string document(std::string_view title, std::string_view body);

}  // namespace trainerd
