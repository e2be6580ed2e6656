#pragma once

#include "base/index.h"

namespace trainerd::cpu {

// [0, total) in pieces whose lengths differ by one at most. None is empty, so there may be fewer
// than were asked for.
class EvenCut {
 public:
  EvenCut() = default;
  EvenCut(Index total, Index pieces)
      : count_(std::max<Index>(std::min(pieces, total), 1)),
        length_(total / count_),
        longer_(total % count_) {}

  Index count() const { return count_; }
  Index longest() const { return length_ + (longer_ > 0 ? 1 : 0); }
  Range operator[](Index index) const { return {start_of(index), start_of(index + 1)}; }

 private:
  Index start_of(Index index) const { return index * length_ + std::min(index, longer_); }

  Index count_ = 1;
  Index length_ = 0;
  Index longer_ = 0;
};

}  // namespace trainerd::cpu
