#pragma once

#include "base/index.h"

namespace trainerd {

// Deals out aligned regions of a kernel's workspace.
class Regions {
 public:
  // Returns the region's offset.
  Index add(Index bytes) {
    const Index offset = bytes_;
    bytes_ += round_up(bytes, kAlignmentBytes);
    return offset;
  }
  Index bytes() const { return bytes_; }

 private:
  Index bytes_ = 0;
};

}  // namespace trainerd
