// This header defines how epochs are shuffled and cut into steps.

#pragma once

#include <cstdint>
#include <vector>

#include "base/index.h"

namespace trainerd::inline data {

// Checkpoints record the version of their sample order, so a version's results must never change.
// Version 1 is `shuffled`, for samples in memory or one to a file. Version 2 is LaneOrder.
constexpr int kLatestSampleOrder = 2;

// This returns the sample at `position` in a seeded permutation of [0, size), without a table.
Index shuffled(Index position, Index size, std::uint64_t seed, Index epoch);

// A Position says how far a run has come.
struct Position {
  Index step = 0;  // This many steps are committed.
  Index epoch = 0;
  Index offset = 0;  // This many samples of the epoch are used.

  bool operator==(const Position&) const = default;
};

// Epochs cuts each epoch into global batches and keeps a short last one, as drop_last=False does.
struct Epochs {
  Index samples;
  Index batch_size;

  Index steps() const { return ceil_div(samples, batch_size); }
  // The next step uses these positions of the epoch.
  Range batch_at(const Position& at) const {
    return {at.offset, std::min(at.offset + batch_size, samples)};
  }
  Position after(const Position& at) const;

  // Schedules use this step number, which `at` would have if the batch size had never changed.
  Index progress(const Position& at) const {
    return at.epoch * steps() + ceil_div(at.offset, batch_size);
  }
  // This counts the steps from `at` until `epochs` are done. It is negative if `at` is past that.
  Index steps_until(const Position& at, double epochs) const;
};

// LaneOrder is version 2 of the sample order. It shuffles shards well while keeping reads long and
// sequential. A lane is a slice's position in the global batch: lane 0 is every step's first slice.
//
// The stored samples are cut into 128 contiguous stretches per lane, which are dealt to the lanes
// in turn. In each round a lane takes one sample from each of its stretches, in random order. Every
// slice therefore spans the whole dataset, even one that is sorted by class. A stretch is read in
// shuffled blocks, and the cuts move every epoch.
class LaneOrder {
 public:
  static constexpr Index kStretches = 128;

  LaneOrder(Epochs epochs, Index slice_size, Index block_length, std::uint64_t seed);

  Index at(Index epoch, Index position) const;

 private:
  Index samples_of(Index lane) const;
  Index start_of(Index lane, Index stretch) const;
  Index within_stretch(Index position, Index length, std::uint64_t key) const;

  Epochs epochs_;
  Index slice_size_;
  Index block_length_;
  std::uint64_t seed_;
  std::vector<Range> equal_lanes_;  // The lanes in each range have equally many samples.
};

}  // namespace trainerd::inline data
