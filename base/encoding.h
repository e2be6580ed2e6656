// These functions read text as editors and spreadsheets save it, on any operating system.
#pragma once

#include <optional>
#include <string>

#include "base/file.h"

namespace trainerd {

// Decodes UTF-16, drops the byte-order mark and turns all line ends into "\n". Other bytes stay as
// they are, since they may spell a file's path. Returns nullopt for binary data.
std::optional<std::string> plain_text(std::string bytes);

// Reads a config file with `plain_text`, and cleans out the no-break and zero-width spaces that
// come with pasted text. Throws BadInput, which names the `flag` that gave the path.
std::string read_typed_text(const Path& path, Index max_bytes, std::string_view flag);

// Returns valid UTF-8. Text that is not UTF-8 already is read as Windows-1252, or else as Latin-1.
std::string as_utf8(std::string text);

// Returns UTF-8 in Unicode's composed form (NFC), in which names that look the same are equal.
// macOS stores the accented letters of file names decomposed.
std::string composed(std::string text);

}  // namespace trainerd
