// Results go to standard output through this header, and logs to standard error through log.h.
#pragma once

#include <functional>
#include <string_view>

#include "base/text.h"

namespace trainerd {

// Use this only for text that controls the terminal on purpose, or that is escaped already. It
// flushes at once, since someone may be watching a pipe. A reader that has gone away does not end a
// run.
void print_verbatim(std::string_view text);
// This is the same for standard error.
void print_to_log(std::string_view text);

// This escapes all control characters but line ends and tabs. A name still needs `printable`, so
// that it stays on its line.
inline void print_now(std::string_view text) { print_verbatim(printable_lines(text)); }

// If a standard stream is closed, the next file that is opened takes its place, and the output goes
// into that file. So a program calls this before it opens any.
void reserve_standard_streams();

// From now on, printing never waits for a reader. Background threads do the writing, and each
// stream keeps its newest 16 MiB for a reader that has fallen behind.
void print_in_background();
// Waits for those threads. Returns false once no reader has taken anything for `patience()`
// seconds.
bool await_printing(const std::function<double()>& patience);

}  // namespace trainerd
