// These functions split, parse and format strings.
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
// Escapes control characters, bidirectional controls and bytes that are not UTF-8, as \x1b or
// \u202e, so that a name cannot break a line or control a terminal. A second call changes nothing.
std::string printable(std::string_view text);
// This is `printable` for finished output. It keeps line ends and tabs, and JSON keeps its meaning.
std::string printable_lines(std::string_view text);

// Quotes `text` as one word for a POSIX shell.
std::string shell_quoted(std::string_view text);

// Parses all of `text` as a decimal number, in any locale.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  if (result.ec != std::errc{} || result.ptr != end) return std::nullopt;
  return value;
}

std::string format_bytes(Index bytes);                     // "1.5 GiB"
std::string format_duration(double seconds);               // "0:07", "2h 05m"
std::string count_of(Index count, std::string_view noun);  // "1 step", "3 steps"

// The candidate that the fewest edits turn `word` into.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);
// Returns the nearest candidate of which `word` is a misspelling or about half, or else "".
std::string close_match(std::string_view word, std::vector<std::string> candidates);

}  // namespace trainerd
