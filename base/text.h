#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/index.h"

namespace trainerd {

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator);
std::string join(const std::vector<Index>& numbers, std::string_view separator);

// The whole of `text` as a decimal number, whatever the locale.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  if (result.ec != std::errc{} || result.ptr != end) return std::nullopt;
  return value;
}

// "1.5 GiB"
std::string format_bytes(Index bytes);
// "1 step", "3 steps"
std::string count_of(Index count, std::string_view noun);

// The candidate that the fewest edits turn `word` into.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);
// Whether `word` could be a slip for `candidate`, or a part of it.
bool is_near(std::string_view word, const std::string& candidate);

}  // namespace trainerd
