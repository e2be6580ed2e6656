#pragma once

#include <cuda_runtime_api.h>

#include "comm/reducer.h"

namespace trainerd {

// What the workers meet under. One of them makes it, and each is good for one reducer.
std::string make_nccl_id();

// What a sum that travels as bf16 needs of the device. kernels/cuda/own/kernels.h describes them.
struct Bf16Kernels {
  void (*narrow)(cudaStream_t, std::span<const float>, std::span<std::uint16_t>);
  void (*add)(cudaStream_t, std::span<const std::uint16_t>, std::span<std::uint16_t>);
  void (*widen)(cudaStream_t, std::span<const std::uint16_t>, std::span<float>);
};

// Sums on a stream of its own, in the order of `work`. It returns once a first small sum has come
// out right. Throws LinkFailure.
std::unique_ptr<Reducer> make_nccl_reducer(cudaStream_t work, const LinkOptions& options,
                                           Bf16Kernels bf16);

}  // namespace trainerd
