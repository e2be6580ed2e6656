// These kernels convert between the fp32 weights, in PyTorch's layout, and their working copy.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

// Threads go through filters, packs and then cells. So neighbours touch neighbouring canonical
// floats, and each moves a whole pack of the copy.
struct WeightIndexer {
  unsigned filters, group_filters, group_channels, merged_groups, cells, row_packs;

  explicit WeightIndexer(const Filters& all)
      : filters(all.count),
        group_filters(all.count / all.groups),
        group_channels(all.channels / all.groups),
        merged_groups(all.merged_groups()),
        cells(all.cells),
        row_packs(all.working_copy().row_packs()) {}

  __device__ unsigned cell() const { return thread_index() % cells; }
  __device__ unsigned pack() const { return thread_index() / cells % row_packs; }
  __device__ unsigned filter() const { return thread_index() / cells / row_packs; }
  __device__ unsigned in_copy() const { return (filter() * cells + cell()) * row_packs + pack(); }

  // This calls visit(lane, canonical index) for each lane that is not padding or another group's.
  template <class Visit>
  __device__ void for_each_weight(const Visit& visit) const {
    if (filter() >= filters) return;
    const unsigned first =
        pack() * kLanes - filter() / group_filters % merged_groups * group_channels;
    FOR_EACH_LANE {
      const unsigned channel = first + lane;  // It wraps around before the group.
      if (channel >= group_channels) continue;
      visit(lane, (Index{filter()} * group_channels + channel) * cells + cell());
    }
  }
};

template <class T>
__global__ void to_working_copy(WeightIndexer indexer, In<float> canonical, Out<Pack<T>> copy) {
  if (thread_index() >= copy.size) return;
  Lanes weights{};
  indexer.for_each_weight([&](int lane, Index i) { weights[lane] = canonical[i]; });
  store(weights, copy[indexer.in_copy()]);
}

template <class T>
__global__ void to_canonical(WeightIndexer indexer, In<Pack<T>> copy, Out<float> canonical) {
  if (thread_index() >= copy.size) return;
  const Lanes weights = load(copy[indexer.in_copy()]);
  indexer.for_each_weight([&](int lane, Index i) { canonical[i] = weights[lane]; });
}

}  // namespace

void make_working_copy(Queue queue, const Filters& filters, const float* canonical, void* copy) {
  const Index packs = filters.working_copy().packs();
  with_type(queue.precision, [&](auto type) {
    launch(queue, to_working_copy<decltype(type)>, Grid::of(packs), WeightIndexer(filters),
           {canonical, filters.canonical_size()}, {copy, packs});
  });
}

void make_canonical(Queue queue, const Filters& filters, const void* copy, float* canonical) {
  const Index packs = filters.working_copy().packs();
  with_type(queue.precision, [&](auto type) {
    launch(queue, to_canonical<decltype(type)>, Grid::of(packs), WeightIndexer(filters),
           {copy, packs}, {canonical, filters.canonical_size()});
  });
}

}  // namespace trainerd::inline kernels::cuda
