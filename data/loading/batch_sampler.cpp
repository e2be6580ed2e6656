#include "data/loading/batch_sampler.h"

#include <numeric>

namespace trainerd::inline data {
namespace {

// The block length is part of the sample order, so this function's results must never change.
Index block_length_for(const Dataset& dataset) {
  constexpr Index kSortedRun = 8;
  constexpr Index kVisitsToClass = 64;
  constexpr Index kMinLength = 16;
  Index bytes = 1;
  Index runs = 0;  // A run is a sequence of stored samples with the same label.
  for (Index i = 0, last_label = -1; i < dataset.size(); ++i) {
    bytes += dataset.stored_bytes(i);
    const Index label = dataset.label(i);
    runs += label != last_label ? 1 : 0;
    last_label = label;
  }
  const Index length = std::max<Index>(dataset.block_bytes() / ceil_div(bytes, dataset.size()), 1);
  // If a stretch holds several sorted classes, long blocks would deliver each class in bursts.
  const Index run = dataset.size() / runs;
  if (run < kSortedRun || 2 * runs <= LaneOrder::kStretches) return length;
  return std::min(length, std::max(run / kVisitsToClass, kMinLength));
}

}  // namespace

std::vector<Range> SliceShare::slices_of(Index samples) const {
  std::vector<Range> slices;
  for (Index n = 0; count > 0 && lane(n) * slice_size < samples; ++n) {
    slices.push_back(piece(lane(n), slice_size, samples));
  }
  return slices;
}

int sample_order_of(const Dataset& dataset) { return dataset.block_bytes() > 0 ? 2 : 1; }

BatchSampler training_sampler(const Dataset& dataset, Index global_batch_size, SliceShare share,
                              std::uint64_t seed, Position from, Index last_step) {
  const Epochs epochs{dataset.size(), global_batch_size};
  std::optional<LaneOrder> lanes;
  if (sample_order_of(dataset) == 2) {
    lanes.emplace(epochs, share.slice_size, block_length_for(dataset), seed);
  }
  const bool is_idle = share.slices_of(std::min(epochs.batch_size, epochs.samples)).empty();
  return [=, at = from, n = Index{0}]() mutable -> std::optional<SliceRequest> {
    for (; at.step < last_step && !is_idle; at = epochs.after(at), n = 0) {
      const Range slice = piece(share.lane(n), share.slice_size, epochs.batch_at(at).size());
      if (slice.size() <= 0) continue;
      ++n;
      SliceRequest request{at.epoch, at.step, slice.begin};
      for (Index position = at.offset + slice.begin; position < at.offset + slice.end; ++position) {
        request.samples.push_back(lanes ? lanes->at(at.epoch, position)
                                        : shuffled(position, epochs.samples, seed, at.epoch));
      }
      return request;
    }
    return std::nullopt;
  };
}

BatchSampler validation_sampler(const Dataset& dataset, SliceShare share) {
  return [=, size = dataset.size(), n = Index{0}]() mutable -> std::optional<SliceRequest> {
    if (share.count == 0) return std::nullopt;
    const Range slice = piece(share.lane(n), share.slice_size, size);
    if (slice.size() <= 0) return std::nullopt;
    ++n;
    SliceRequest request{.samples = std::vector<Index>(slice.size())};
    std::iota(request.samples.begin(), request.samples.end(), slice.begin);
    return request;
  };
}

}  // namespace trainerd::inline data
