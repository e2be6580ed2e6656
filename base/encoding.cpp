#include "base/encoding.h"

#include <unicode/normalizer2.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>
#include <unicode/ustring.h>

#include "base/error.h"

namespace trainerd {
namespace {

// Converts to UTF-8, or returns nullopt if `bytes` are not valid in `encoding`.
std::optional<std::string> decode(std::string_view bytes, const char* encoding) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUConverterPointer from(ucnv_open(encoding, &status));
  ucnv_setToUCallBack(from.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &status);
  const icu::UnicodeString text(bytes.data(), std::ssize(bytes), from.getAlias(), status);
  std::string utf8;
  return U_SUCCESS(status) ? std::optional(std::move(text.toUTF8String(utf8))) : std::nullopt;
}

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
  // This version of the converter takes the byte order from the mark, and fails if there is none.
  if (auto utf8 = decode(bytes, "UTF-16,version=1")) bytes = std::move(*utf8);
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  if (bytes.ends_with('\x1A')) bytes.pop_back();  // DOS ends a file with Ctrl-Z.
  if (bytes.find('\0') != std::string::npos) return std::nullopt;
  std::size_t length = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] == '\r' && bytes[i + 1] == '\n') continue;
    bytes[length++] = bytes[i] == '\r' ? '\n' : bytes[i];
  }
  bytes.resize(length);
  return bytes;
}

std::string read_typed_text(const Path& path, Index max_bytes, std::string_view flag) try {
  if (const auto text = plain_text(read_text(path, max_bytes))) return with_plain_spaces(*text);
  throw BadInput("{}: {} is not text. Save it as UTF-8", flag, path.string());
} catch (const Failure& failure) {
  throw BadInput("{}: {}", flag, failure.what());
}

std::string as_utf8(std::string text) {
  UErrorCode status = U_ZERO_ERROR;
  u_strFromUTF8(nullptr, 0, nullptr, text.data(), std::ssize(text), &status);
  if (status != U_INVALID_CHAR_FOUND) return text;
  // Windows-1252 lacks these bytes. Weights files store class names, so the choice must not change.
  const bool is_latin1 = text.find_first_of("\x81\x8D\x8F\x90\x9D") != text.npos;
  return decode(text, is_latin1 ? "ISO-8859-1" : "windows-1252").value();
}

std::string composed(std::string text) {
  UErrorCode status = U_ZERO_ERROR;
  std::string result;
  icu::StringByteSink<std::string> sink(&result);
  icu::Normalizer2::getNFCInstance(status)->normalizeUTF8(0, as_utf8(std::move(text)), sink,
                                                          nullptr, status);
  return result;
}

}  // namespace trainerd
