#include "base/text.h"

#include <fmt/ranges.h>
#include <unicode/uchar.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <numeric>

namespace trainerd {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replace = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replace, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

bool is_control(UChar32 letter) {
  const auto category = U_GET_GC_MASK(letter);
  return (category & (U_GC_CC_MASK | U_GC_ZL_MASK | U_GC_ZP_MASK)) != 0 ||
         u_hasBinaryProperty(letter, UCHAR_BIDI_CONTROL) != 0;
}

// Removes one character from `text` and returns it, or a negative number if it is not UTF-8.
UChar32 take_character(std::string_view& text) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(text.data());
  const auto available = static_cast<int>(std::min<std::size_t>(text.size(), U8_MAX_LENGTH));
  int length = 0;
  UChar32 letter = 0;
  U8_NEXT(bytes, length, available, letter);  // NOLINT(bugprone-inc-dec-in-conditions)
  text.remove_prefix(letter < 0 ? 1 : length);
  return letter;
}

std::string with_escapes(std::string_view text, bool is_output) {
  std::string shown;
  shown.reserve(text.size());
  while (!text.empty()) {
    const std::string_view start = text;
    const UChar32 letter = take_character(text);
    const bool is_plain = (letter >= ' ' && letter <= '~') ||
                          (is_output && (letter == '\n' || letter == '\t')) ||
                          (letter > 0 && !is_control(letter));
    // JSON writers leave DEL as it is, and JSON has no \x.
    const bool is_byte = letter < ' ' || (letter == 0x7F && !is_output);
    if (is_plain) {
      shown += start.substr(0, start.size() - text.size());
    } else if (is_byte) {
      shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(start[0]));
    } else {
      shown += fmt::format("\\u{:04x}", letter);
    }
  }
  return shown;
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n\v\f";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return lower;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (true) {
    const std::size_t end = text.find(separator);
    parts.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  return fmt::to_string(fmt::join(parts, separator));
}

std::string join(const std::vector<Index>& numbers, std::string_view separator) {
  return fmt::to_string(fmt::join(numbers, separator));
}

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

std::string printable(std::string_view text) { return with_escapes(text, false); }
std::string printable_lines(std::string_view text) { return with_escapes(text, true); }

std::string shell_quoted(std::string_view text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("-_./=,:+").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!text.empty() && std::all_of(text.begin(), text.end(), is_plain)) return std::string(text);
  return fmt::format("'{}'", join(split(text, '\''), "'\\''"));
}

std::string format_bytes(Index bytes) {
  if (bytes < 1024) return count_of(bytes, "byte");
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB", "PiB"};
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.1f} {}", value, kUnits[unit]);
}

std::string format_duration(double seconds) {
  const Index whole = std::llround(seconds);
  if (whole >= 86400) return fmt::format("{}d {}h", whole / 86400, whole / 3600 % 24);
  if (whole >= 3600) return fmt::format("{}h {:02}m", whole / 3600, whole / 60 % 60);
  return fmt::format("{}:{:02}", whole / 60, whole % 60);
}

std::string count_of(Index count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string close_match(std::string_view word, std::vector<std::string> candidates) {
  const std::string lower = lower_case(word);
  std::erase_if(candidates, [&](const std::string& candidate) {
    const std::size_t distance = edit_distance(lower, candidate);
    const bool is_half = candidate.find(lower) != std::string::npos && distance <= lower.size() + 1;
    const bool is_swap = distance == 2 && std::ranges::is_permutation(lower, candidate);
    return !is_half && !is_swap && distance > std::max<std::size_t>(lower.size() / 3, 1);
  });
  return candidates.empty() ? "" : nearest(word, candidates);
}

std::string nearest(std::string_view word, const std::vector<std::string>& candidates) {
  const std::string lower = lower_case(word);
  // A name that holds the whole word beats a look-alike: "epochs" means "num_epochs".
  const auto rank = [&](const std::string& candidate) {
    const std::size_t distance = edit_distance(lower, candidate);
    const bool holds_word = lower.size() > 3 && candidate.find(lower) != std::string::npos;
    const bool is_swap = distance == 2 && std::ranges::is_permutation(lower, candidate);
    return std::pair{distance > 1 && !holds_word && !is_swap, is_swap ? 0 : distance};
  };
  return *std::min_element(candidates.begin(), candidates.end(),
                           [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
}

}  // namespace trainerd
