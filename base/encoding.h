#pragma once

#include <optional>
#include <string>

#include "base/file.h"

namespace trainerd {

// A text file as editors and spreadsheets save it, with no byte-order mark and with "\n" between
// its lines. UTF-16 becomes UTF-8, and other bytes stay. Nothing if it is not text.
std::optional<std::string> plain_text(std::string bytes);

// The same for a file that someone typed, without the no-break and zero-width spaces that web pages
// and word processors put in. Throws BadInput, which names the `flag` that gave the path.
std::string read_typed_text(const Path& path, Index most_bytes, std::string_view flag);

// Takes what is not UTF-8 for Windows-1252.
std::string as_utf8(std::string text);

}  // namespace trainerd
