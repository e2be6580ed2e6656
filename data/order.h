#pragma once

#include <cstdint>

#include "base/index.h"

namespace trainerd {

// Checkpoints name the order that they were trained in, so a version's results must never change.
// Version 1 is `shuffled`, for samples in memory and in files of their own. Version 2 is in
// lanes.h.
constexpr int kLatestSampleOrder = 2;

// The sample at `place` in an epoch: a seeded permutation of [0, size) that needs no table.
Index shuffled(Index place, Index size, std::uint64_t seed, Index epoch);

// How far a run has come.
struct Position {
  Index step = 0;  // Steps committed.
  Index epoch = 0;
  Index offset = 0;  // Samples of this epoch that are used.

  bool operator==(const Position&) const = default;
};

// How steps cut the epochs. An epoch's last batch is short if it must be.
struct Epochs {
  Index samples;
  Index batch_size;

  Index steps() const { return ceil_div(samples, batch_size); }
  // The places in the epoch that the next step uses.
  Range batch_at(const Position& at) const {
    return {at.offset, std::min(at.offset + batch_size, samples)};
  }
  Position after(const Position& at) const;

  // The step at which a run that always had this batch size would be as far. Schedules go by it.
  Index progress(const Position& at) const {
    return at.epoch * steps() + ceil_div(at.offset, batch_size);
  }
  // The steps from `at` to the end of `epochs`. Negative when it lies behind.
  Index steps_until(const Position& at, double epochs) const;
};

}  // namespace trainerd
