// A batch sampler tells one worker which samples make up each of its slices (micro-batches).

#pragma once

#include <functional>

#include "data/dataset.h"
#include "data/loading/order.h"

namespace trainerd::inline data {

struct SliceRequest {
  Index epoch = 0;
  Index step = 0;
  Index batch_offset = 0;  // The slice starts at this position in the global batch.
  std::vector<Index> samples{};
};

// Each call returns the worker's next slice, and nullopt after the last one.
using BatchSampler = std::function<std::optional<SliceRequest>()>;

// Out of every `period` consecutive slices, a worker owns `count`, starting at `first`.
struct SliceShare {
  Index slice_size;
  Index first = 0;
  Index period = 1;
  Index count = 1;

  bool operator==(const SliceShare&) const = default;
  // This is the index among all slices of the worker's `n`th one. `count` must not be 0.
  Index lane(Index n) const { return n / count * period + first + n % count; }

  // This returns the worker's slices of a batch of `samples`.
  std::vector<Range> slices_of(Index samples) const;
};

// This returns the version of the sample order (see order.h) that the dataset uses.
int sample_order_of(const Dataset& dataset);

BatchSampler training_sampler(const Dataset& dataset, Index global_batch_size, SliceShare share,
                              std::uint64_t seed, Position from, Index last_step);
// This visits each sample once, in stored order.
BatchSampler validation_sampler(const Dataset& dataset, SliceShare share);

}  // namespace trainerd::inline data
