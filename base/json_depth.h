// This function lets a parser refuse deeply nested JSON before it builds anything. nlohmann's own
// callback could do that too, but it takes quadratic time on a table of objects.
#pragma once

#include <algorithm>
#include <string_view>

#include "base/index.h"

namespace trainerd {

// Returns how deeply arrays and objects are nested. The text need not be valid.
inline Index json_depth(std::string_view text) {
  Index depth = 0;
  Index deepest = 0;
  bool is_in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') is_in_string = !is_in_string;
    if (is_in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      deepest = std::max(deepest, ++depth);
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return deepest;
}

}  // namespace trainerd
