#pragma once

#include <functional>

#include "data/dataset.h"
#include "data/order.h"

namespace trainerd {

struct SliceRequest {
  Index epoch = 0;
  Index step = 0;
  Index first_place = 0;  // In the step's batch.
  std::vector<Index> samples{};
};

// Gives the slices that a worker will want, one after another, and then nothing.
using Itinerary = std::function<std::optional<SliceRequest>()>;

// Which slices are one worker's: of every `period`, `count` from `first` on.
struct SliceShare {
  Index slice_size;
  Index first = 0;
  Index period = 1;
  Index count = 1;

  bool operator==(const SliceShare&) const = default;
  // The place among all slices of the worker's `n`th. It must have some.
  Index lane(Index n) const { return n / count * period + first + n % count; }

  // Of [0, samples).
  std::vector<Range> slices_of(Index samples) const;
};

// The version that a data set is trained in.
int sample_order_of(const Dataset& dataset);

Itinerary training_itinerary(const Dataset& dataset, Index global_batch_size, SliceShare share,
                             std::uint64_t seed, Position from, Index last_step);
// Each sample once, as they are stored.
Itinerary validation_itinerary(const Dataset& dataset, SliceShare share);

}  // namespace trainerd
