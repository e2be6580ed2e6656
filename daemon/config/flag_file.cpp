#include "daemon/config/flag_file.h"

#include <array>

#include "base/encoding.h"
#include "base/error.h"
#include "base/text.h"

namespace trainerd::config {
namespace {

constexpr std::string_view kBlanks = " \t";

// Word processors replace straight quotes with curly ones.
constexpr auto kQuotes = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"\"", "\""}, {"'", "'"}, {"\u201C", "\u201D"}, {"\u2018", "\u2019"}});

bool is_blank(char letter) { return kBlanks.find(letter) != std::string_view::npos; }

// The backslash continues a command that was pasted from a shell script.
bool ends_line(std::string_view rest) {
  return rest.empty() || rest.starts_with('#') || rest.starts_with("//") || rest == "\\";
}

bool starts_flag(std::string_view rest) {
  return rest.size() > 2 && rest.starts_with("--") &&
         std::isalpha(static_cast<unsigned char>(rest[2])) != 0;
}

// Returns the position of the first blank that a comment or another flag follows, or else the end.
std::size_t end_of_value(std::string_view rest) {
  for (std::size_t at = 0; at + 1 < rest.size(); ++at) {
    const std::string_view after = rest.substr(at + 1);
    if (is_blank(rest[at]) && (ends_line(after) || starts_flag(after))) return at;
  }
  return rest.size();
}

// Returns the text up to the closing quote, and what follows it. As in CSV, a doubled quote is part
// of the text.
std::optional<std::pair<std::string, std::string_view>> up_to_quote(std::string_view rest,
                                                                    std::string_view close) {
  std::string text;
  for (std::size_t end = 0; (end = rest.find(close)) != rest.npos;) {
    text += rest.substr(0, end);
    rest.remove_prefix(end + close.size());
    if (!rest.starts_with(close)) return std::pair(text, rest);
    text += close;
    rest.remove_prefix(close.size());
  }
  return std::nullopt;
}

// These values are written in another language, which has its own quotes, dashes and comments.
bool holds_code(const Flag& flag) {
  return flag.type.kind == Flag::Type::Kind::list ||
         is_among(flag.name, {"ssh_command", "model_text"});
}

bool is_existing_path(const Flag& flag, std::string_view value) {
  std::error_code ignored;
  return flag.type.kind == Flag::Type::Kind::path && !trim(value).empty() &&
         std::filesystem::exists(canonical_value(flag, trim(value)), ignored);
}

// A LineReader splits one line of a flag file into arguments.
class LineReader {
 public:
  LineReader(std::string_view line, bool is_from_run)
      : rest_(trim(line)), is_from_run_(is_from_run) {}

  void read_into(std::vector<std::string>& words) && {
    for (; !ends_line(rest_); rest_ = trim(rest_))
      words.push_back(rest_.starts_with('-') ? take_flag() : take(rest_.size()));
  }

 private:
  std::string take(std::size_t length) {
    std::string taken(rest_.substr(0, length));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  // "--name value" and "--name = value" are unambiguous, so both are accepted.
  std::string take_flag() {
    const std::string name = take(rest_.find_first_of("= \t"));
    const Flag* flag = find_flag(name.substr(name.starts_with("--") ? 2 : 1));
    const bool has_equals = trim(rest_).starts_with('=');
    if (has_equals) rest_ = trim(rest_).substr(1);
    const std::string value = take_value(flag, name);
    return has_equals || !value.empty() ? fmt::format("{}={}", name, value) : name;
  }

  std::string take_value(const Flag* flag, const std::string& name) {
    const std::string_view whole = trim(rest_);
    const bool is_code = flag != nullptr && holds_code(*flag);
    for (const auto& [open, close] : kQuotes) {
      if (!whole.starts_with(open)) continue;
      if (const auto quoted = up_to_quote(whole.substr(open.size()), close)) {
        const std::string_view after = trim(quoted->second);
        if (after.empty() || (!is_code && (ends_line(after) || starts_flag(after)))) {
          rest_ = after;
          return quoted->first;
        }
      }
      if (is_code || is_from_run_) break;
      throw BadInput("the quotes of {} must go around its whole value, which is {}", name, whole);
    }
    const std::size_t end = end_of_value(rest_);
    const bool is_whole = is_code || end == rest_.size() ||
                          (flag != nullptr && is_part_of_value(*flag, rest_.substr(end + 1)));
    return std::string(trim(take(is_whole ? rest_.size() : end)));
  }

  // `tail` looks like a comment or a flag, but a name such as "set #2" may contain it.
  bool is_part_of_value(const Flag& flag, std::string_view tail) const {
    using Kind = Flag::Type::Kind;
    if (flag.type.kind != Kind::path && flag.type.kind != Kind::text) return false;
    if (is_existing_path(flag, rest_)) return true;
    if (!tail.starts_with('#') || tail.size() == 1 || is_blank(tail[1])) return false;
    if (is_from_run_) return true;
    if (is_existing_path(flag, rest_.substr(0, rest_.size() - tail.size()))) return false;
    throw BadInput(
        "'{}' may be a comment or a part of --{}. Put a space after the # for a comment, or else "
        "put quotes around the value",
        tail, flag.name);
  }

  std::string_view rest_;
  bool is_from_run_;
};

// Every release has written these flags, and no job has a use for all of them.
bool was_written_by_run(const std::string& text) {
  return std::ranges::all_of(
      std::array{"rmsprop_epsilon", "adam_epsilon", "lars_trust", "crop_padding"},
      [&](const char* flag) { return text.find(fmt::format("\n--{}=", flag)) != text.npos; });
}

}  // namespace

FlagFile FlagFile::read(const Path& path) {
  constexpr Index kMaxBytes = 1 << 20;
  const std::string text = read_typed_text(path, kMaxBytes, "--flagfile");
  FlagFile file{{}, was_written_by_run(text), std::ssize(text)};
  Index number = 0;
  for (const std::string& line : split(text, '\n')) {
    try {
      ++number;
      LineReader(line, file.is_from_run).read_into(file.words);
    } catch (const BadInput& error) {
      throw BadInput("{}, line {}: {}", path.string(), number, error.what());
    }
  }
  return file;
}

std::optional<std::string> flag_file_line(const Flag& flag, const std::string& value) {
  if (value.find_first_of("\r\n") != std::string::npos) return std::nullopt;
  const bool starts_with_quote = std::ranges::any_of(
      kQuotes, [&](const auto& quotes) { return value.starts_with(quotes.first); });
  const bool is_plain = holds_code(flag) || (!starts_with_quote && trim(value) == value &&
                                             end_of_value(value) == value.size());
  if (is_plain) return fmt::format("--{}={}", flag.name, value);
  return fmt::format("--{}=\"{}\"", flag.name, join(split(value, '"'), "\"\""));
}

}  // namespace trainerd::config
