#pragma once

#include <functional>

#include "base/descriptor.h"
#include "base/file.h"
#include "base/memory.h"

namespace trainerd {

// Bytes that are read like memory but lie in a file with no name, so a memory limit evicts them
// and does not kill the process.
class Spill {
 public:
  // Nothing if the folder has no room, or is itself in memory.
  static std::optional<Spill> in(const Path& folder, Index bytes);

  // `read` fills a block, or less at its end. Returns the bytes that came. Throws Failure.
  Index fill(const std::function<Index(std::span<std::uint8_t>)>& read) const;
  Pages map() const;

 private:
  Spill(Descriptor file, Index bytes) : file_(std::move(file)), bytes_(bytes) {}

  Descriptor file_;
  Index bytes_;
};

}  // namespace trainerd
