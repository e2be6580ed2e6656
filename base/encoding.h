#pragma once

#include <optional>
#include <string>

namespace trainerd {

// A text file as editors and spreadsheets save it, with no byte-order mark and with "\n" between
// its lines. UTF-16 becomes UTF-8, and other bytes stay. Nothing if it is not text.
std::optional<std::string> plain_text(std::string bytes);

// Takes what is not UTF-8 for Windows-1252.
std::string as_utf8(std::string text);

}  // namespace trainerd
