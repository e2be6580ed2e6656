// Between the canonical fp32 weights and their working copy.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"

namespace trainerd::cuda {
namespace {

// Threads go through filters, packs and then cells. So neighbours touch neighbouring canonical
// floats, and each moves a whole pack of the copy.
struct Walk {
  unsigned filters, group_filters, group_channels, cells, row_packs;

  explicit Walk(const Filters& all)
      : filters(all.count),
        group_filters(all.count / all.groups),
        group_channels(all.channels / all.groups),
        cells(all.cells),
        row_packs(all.working_copy().row_packs()) {}

  __device__ unsigned cell() const { return thread_index() % cells; }
  __device__ unsigned pack() const { return thread_index() / cells % row_packs; }
  __device__ unsigned filter() const { return thread_index() / cells / row_packs; }
  __device__ unsigned in_copy() const { return (filter() * cells + cell()) * row_packs + pack(); }

  // Calls visit(lane, canonical index) for the lanes that are neither padding nor another group's.
  template <class Visit>
  __device__ void for_each_weight(const Visit& visit) const {
    if (filter() >= filters) return;
    const unsigned first = pack() * kLanes - filter() / group_filters * group_channels;
    FOR_EACH_LANE {
      const unsigned channel = first + lane;  // Wraps around before the group.
      if (channel >= group_channels) continue;
      visit(lane, (Index{filter()} * group_channels + channel) * cells + cell());
    }
  }
};

template <class T>
__global__ void to_working_copy(Walk walk, In<float> canonical, Out<Pack<T>> copy) {
  if (thread_index() >= copy.size) return;
  Lanes weights{};
  walk.for_each_weight([&](int lane, Index i) { weights[lane] = canonical[i]; });
  store(weights, copy[walk.in_copy()]);
}

template <class T>
__global__ void to_canonical(Walk walk, In<Pack<T>> copy, Out<float> canonical) {
  if (thread_index() >= copy.size) return;
  const Lanes weights = load(copy[walk.in_copy()]);
  walk.for_each_weight([&](int lane, Index i) { canonical[i] = weights[lane]; });
}

}  // namespace

void make_working_copy(Queue queue, const Filters& filters, const float* canonical, void* copy) {
  const Index packs = filters.working_copy().packs();
  with_type(queue.precision, [&](auto type) {
    launch(queue, to_working_copy<decltype(type)>, Grid::of(packs), Walk(filters),
           {canonical, filters.canonical_size()}, {copy, packs});
  });
}

void make_canonical(Queue queue, const Filters& filters, const void* copy, float* canonical) {
  const Index packs = filters.working_copy().packs();
  with_type(queue.precision, [&](auto type) {
    launch(queue, to_canonical<decltype(type)>, Grid::of(packs), Walk(filters), {copy, packs},
           {canonical, filters.canonical_size()});
  });
}

}  // namespace trainerd::cuda
