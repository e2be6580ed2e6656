// This file checks the value of a flag against its type, and normalizes its spelling.

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/host.h"
#include "base/text.h"
#include "daemon/config/flags.h"

namespace trainerd::config {
namespace {

using Kind = Flag::Type::Kind;

// Accepts the prefixes 0x and 0o too, as tf_cnn_benchmarks does.
std::optional<Index> parse_integer(std::string_view text) {
  const int base = text.starts_with("0x") ? 16 : text.starts_with("0o") ? 8 : 10;
  if (base != 10) text.remove_prefix(2);
  Index value = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value, base);
  if (result.ec != std::errc{} || result.ptr != end) return std::nullopt;
  return value;
}

// No shell expands the tilde in --name=~/path, nor in a flag file.
std::string with_home(std::string_view path) {
  const std::string home = environment("HOME").value_or("");
  const bool starts_there = (path == "~" || path.starts_with("~/")) && !home.empty();
  return starts_there ? home + std::string(path.substr(1)) : std::string(path);
}

[[noreturn]] void refuse(const Flag& flag, std::string_view text, std::string_view expected) {
  throw BadInput("--{} takes {}, not '{}'", flag.name, expected, printable(text));
}

template <class Number>
std::string within_range(const Flag& flag, std::string_view text, std::optional<Number> number) {
  const Flag::Type& type = flag.type;
  const double value = number ? static_cast<double>(*number) : 0;
  if (number && value >= type.least && value <= type.most) return fmt::format("{}", *number);
  if (type.kind != Kind::integer) {
    refuse(flag, text, fmt::format("a number from {} to {}", type.least, type.most));
  }
  const Index most = type.most < 0x1p63 ? static_cast<Index>(type.most) : INT64_MAX;
  refuse(flag, text, fmt::format("a whole number from {} to {}", type.least, most));
}

std::string size_within_range(const Flag& flag, std::string_view text, ImageSize size) {
  const auto [shorter, longer] = std::minmax(size.height, size.width);
  if (shorter >= 1 && static_cast<double>(longer) <= flag.type.most) return size.text();
  refuse(flag, text,
         fmt::format("a whole number from 1 to {}, or a height and a width such as 32x128",
                     flag.type.most));
}

}  // namespace

ImageSize ImageSize::parse(std::string_view text) {
  if (const std::optional<Index> side = parse_integer(text)) return {*side, *side};
  const std::vector<std::string> sides = split(text, 'x');
  if (sides.size() != 2) return {};
  return {parse_number<Index>(trim(sides[0])).value_or(0),
          parse_number<Index>(trim(sides[1])).value_or(0)};
}

std::string ImageSize::text() const {
  return is_square() ? std::to_string(height) : fmt::format("{}x{}", height, width);
}

std::string canonical_value(const Flag& flag, std::string_view text) {
  std::string word = lower_case(trim(text));
  if (word.starts_with('+')) word.erase(0, 1);
  switch (flag.type.kind) {
    case Kind::boolean:
      if (word == "true" || word == "t" || word == "1") return "true";
      if (word == "false" || word == "f" || word == "0") return "false";
      // Paddle's flags also take these words.
      if (flag.scope == Flag::Scope::foreign && is_among(word, {"yes", "y", "no", "n"}))
        return word[0] == 'y' ? "true" : "false";
      refuse(flag, text, "true or false");
    case Kind::integer:
      return within_range(flag, text, parse_integer(word));
    case Kind::real:
      return within_range(flag, text, parse_number<double>(word));
    case Kind::size:
      return size_within_range(flag, text, ImageSize::parse(word));
    case Kind::choice: {
      const std::vector<std::string> choices = split(flag.type.choices, ',');
      for (const std::string& choice : choices) {
        if (lower_case(choice) == word) return choice;
      }
      refuse(flag, text, "one of " + join(choices, ", "));
    }
    case Kind::path:
      if (text.starts_with("hf:") && flag.name == std::string_view("init_weights"))
        return std::string(trim(text));
      return absolute_path(with_home(text)).string();
    case Kind::text:
    case Kind::list:
      break;
  }
  return std::string(trim(text));
}

}  // namespace trainerd::config
