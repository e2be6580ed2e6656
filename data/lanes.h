#pragma once

#include <vector>

#include "data/order.h"

namespace trainerd {

// Version 2 of the sample order, for shards: long sequential reads that still mix well.
//
// The samples, as they are stored, are cut into 128 stretches for each lane, and the lanes take
// turns in that row. A lane draws one sample from each of its stretches, in random order, and then
// again. So every slice spans the whole set, even where it is sorted by class. A stretch is read in
// shuffled blocks. Each epoch cuts at other places.
class LaneOrder {
 public:
  static constexpr Index kStretches = 128;

  // A lane is a slice's position in the steps.
  LaneOrder(Epochs epochs, Index slice_size, Index block_length, std::uint64_t seed);

  Index at(Index epoch, Index place) const;

 private:
  Index samples_of(Index lane) const;
  Index start_of(Index lane, Index stretch) const;
  Index within_stretch(Index position, Index length, std::uint64_t key) const;

  Epochs epochs_;
  Index slice_size_;
  Index block_length_;
  std::uint64_t seed_;
  std::vector<Range> equal_lanes_;  // Runs of lanes with the same number of samples.
};

}  // namespace trainerd
