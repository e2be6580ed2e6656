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
bool is_among(std::string_view word, std::initializer_list<std::string_view> words);
// With control characters spelled out, so that a name cannot break a line or steer a terminal.
std::string printable(std::string_view text);

// As one word of a POSIX shell.
std::string shell_quoted(std::string_view text);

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
// "0:07", "2h 05m"
std::string format_duration(double seconds);
// "1 step", "3 steps"
std::string count_of(Index count, std::string_view noun);

// The candidate that the fewest edits turn `word` into.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);
// Whether `word` could be a slip for `candidate`, or a part of it.
bool is_near(std::string_view word, const std::string& candidate);

}  // namespace trainerd
