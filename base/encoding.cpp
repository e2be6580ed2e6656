#include "base/encoding.h"

#include <iconv.h>

#include <algorithm>
#include <cstdint>

#include "base/error.h"

namespace trainerd {
namespace {

std::optional<std::string> converted(std::string text, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return std::nullopt;
  std::string utf8(3 * text.size(), '\0');
  char* from = text.data();
  char* to = utf8.data();
  std::size_t unread = text.size();
  std::size_t room = utf8.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  if (unread > 0) return std::nullopt;
  return utf8.substr(0, utf8.size() - room);
}

bool is_beyond_ascii(char byte) { return static_cast<unsigned char>(byte) >= 0x80; }

std::string with_plain_spaces(std::string text) {
  using Swap = std::pair<std::string_view, std::string_view>;
  for (const auto& [odd, plain] :
       {Swap{"\u00A0", " "}, {"\u202F", " "}, {"\u200B", ""}, {"\uFEFF", ""}}) {
    std::string swapped;
    std::size_t from = 0;
    for (std::size_t at = 0; (at = text.find(odd, from)) != text.npos; from = at + odd.size()) {
      swapped.append(text, from, at - from).append(plain);
    }
    text = swapped.append(text, from);
  }
  return text;
}

}  // namespace

std::optional<std::string> plain_text(std::string bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    bytes = converted(bytes, "UTF-16").value_or(bytes);
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  if (bytes.ends_with('\x1A')) bytes.pop_back();  // DOS's end of file.
  if (bytes.find('\0') != std::string::npos) return std::nullopt;
  std::size_t length = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] == '\r' && bytes[i + 1] == '\n') continue;
    bytes[length++] = bytes[i] == '\r' ? '\n' : bytes[i];
  }
  bytes.resize(length);
  return bytes;
}

std::string read_typed_text(const Path& path, Index most_bytes, std::string_view flag) try {
  if (const auto text = plain_text(read_text(path, most_bytes))) return with_plain_spaces(*text);
  throw BadInput("{}: {} is not text. Save it as UTF-8", flag, path.string());
} catch (const Failure& failure) {
  throw BadInput("{}: {}", flag, failure.what());
}

std::string as_utf8(std::string text) {
  if (std::none_of(text.begin(), text.end(), is_beyond_ascii)) return text;
  for (const char* encoding : {"UTF-8", "CP1252", "ISO-8859-1"}) {
    if (std::optional<std::string> utf8 = converted(text, encoding)) return *utf8;
  }
  std::replace_if(text.begin(), text.end(), is_beyond_ascii, '?');
  return text;
}

}  // namespace trainerd
