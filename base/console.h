// Results go to standard output through this header, and logs to standard error through log.h.
#pragma once

#include <cstdio>
#include <string_view>

#include "base/text.h"

namespace trainerd {

// Use this only for text that controls the terminal on purpose, or that is escaped already. It
// flushes at once, since someone may be watching a pipe. A reader that has gone away does not end a
// run.
inline void print_verbatim(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

// This escapes all control characters but line ends and tabs. A name still needs `printable`, so
// that it stays on its line.
inline void print_now(std::string_view text) { print_verbatim(printable_lines(text)); }

}  // namespace trainerd
