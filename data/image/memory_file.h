// A MemoryFile serves a file's bytes to a library that reads through callbacks like those of stdio.

#pragma once

#include <cstdio>
#include <string_view>

#include "base/index.h"

namespace trainerd::inline data {

struct MemoryFile {
  std::string_view bytes;
  Index position = 0;
  bool is_overrun = false;  // A read has asked for more bytes than were left.

  static MemoryFile& of(void* handle) { return *static_cast<MemoryFile*>(handle); }

  // This copies all of the bytes or none, so that a corrupt count cannot overflow `into`.
  bool read(void* into, std::size_t count) {
    const std::string_view left = bytes.substr(std::min<std::size_t>(position, bytes.size()));
    if (count > left.size()) {
      is_overrun = true;
      return false;
    }
    position += static_cast<Index>(left.copy(static_cast<char*>(into), count));
    return true;
  }

  // `origin` is SEEK_SET, SEEK_CUR or SEEK_END.
  bool seek(Index offset, int origin) {
    const Index base = origin == SEEK_SET ? 0 : origin == SEEK_CUR ? position : std::ssize(bytes);
    Index target = 0;
    if (__builtin_add_overflow(base, offset, &target) || target < 0) return false;
    position = target;
    return true;
  }
};

}  // namespace trainerd::inline data
