// These kernels convert a bucket of gradients to bf16 for its all-reduce, and back.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

using Narrow = Pack<__nv_bfloat16>;

__global__ void narrow_packs(In<Pack<float>> values, Out<Narrow> narrow) {
  const unsigned i = thread_index();
  if (i < narrow.size) store(i < values.size ? load(values[i]) : Lanes{}, narrow[i]);
}

__global__ void add_narrow_packs(In<Narrow> terms, Out<Narrow> sums) {
  if (thread_index() >= sums.size) return;
  Lanes sum{};
  for (Index i = thread_index(); i < terms.size; i += sums.size) {
    const Lanes term = load(terms[i]);
    FOR_EACH_LANE sum[lane] += term[lane];
  }
  store(sum, sums[thread_index()]);
}

__global__ void widen_packs(In<Narrow> narrow, Out<Pack<float>> values) {
  if (thread_index() < values.size) store(load(narrow[thread_index()]), values[thread_index()]);
}

}  // namespace

void narrow_to_bf16(cudaStream_t stream, std::span<const float> values,
                    std::span<std::uint16_t> narrow) {
  const Index packs = std::ssize(narrow) / kLanes;
  launch({stream, Precision::bf16}, narrow_packs, Grid::of(packs),
         {values.data(), std::ssize(values) / kLanes}, {narrow.data(), packs});
}

void add_bf16(cudaStream_t stream, std::span<const std::uint16_t> terms,
              std::span<std::uint16_t> sums) {
  const Index packs = std::ssize(sums) / kLanes;
  launch({stream, Precision::bf16}, add_narrow_packs, Grid::of(packs),
         {terms.data(), std::ssize(terms) / kLanes}, {sums.data(), packs});
}

void widen_from_bf16(cudaStream_t stream, std::span<const std::uint16_t> narrow,
                     std::span<float> values) {
  const Index packs = std::ssize(values) / kLanes;
  launch({stream, Precision::bf16}, widen_packs, Grid::of(packs), {narrow.data(), packs},
         {values.data(), packs});
}

}  // namespace trainerd::inline kernels::cuda
