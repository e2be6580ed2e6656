#include "daemon/job/flag_file.h"

#include <iconv.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace trainerd {
namespace {

constexpr Index kMostBytes = 1 << 20;

// What Windows PowerShell writes. Empty if it is not UTF-16 after all.
std::optional<std::string> from_utf16(std::string text) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return std::nullopt;
  std::string utf8(2 * text.size(), '\0');
  char* from = text.data();
  char* to = utf8.data();
  std::size_t unread = text.size();
  std::size_t room = utf8.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  if (unread > 0) return std::nullopt;
  return utf8.substr(0, utf8.size() - room);
}

std::string plain_text(const Path& path) {
  std::string text;
  try {
    text = read_text(path, kMostBytes);
  } catch (const Failure& failure) {
    throw BadInput("--flagfile: {}", failure.what());
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    text = from_utf16(text).value_or(text);
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.ends_with('\x1A')) text.pop_back();  // DOS's end of file.
  if (text.find('\0') != std::string::npos) {
    throw BadInput("--flagfile: {} is not text. Save it as UTF-8", path.string());
  }
  std::replace(text.begin(), text.end(), '\r', '\n');
  return text;
}

}  // namespace

std::vector<std::string> read_flag_file(const Path& path) {
  std::vector<std::string> words;
  for (const std::string& raw : split(plain_text(path), '\n')) {
    const std::string_view line = trim(raw);
    if (line.empty() || line.starts_with('#') || line.starts_with("//")) continue;
    const std::size_t gap = line.find_first_of("= \t");
    if (!line.starts_with('-') || gap == std::string_view::npos) {
      words.emplace_back(line);
      continue;
    }
    // "--name value" and "--name = value" can mean only one thing.
    std::string_view value = trim(line.substr(gap));
    if (value.starts_with('=')) value = trim(value.substr(1));
    words.push_back(fmt::format("{}={}", line.substr(0, gap), value));
  }
  return words;
}

}  // namespace trainerd
