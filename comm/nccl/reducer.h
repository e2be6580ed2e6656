// This header creates the reducer that all-reduces gradients between GPUs with NCCL.
#pragma once

#include <cuda_runtime_api.h>

#include "comm/reducer.h"

namespace trainerd::inline comm {

// One worker makes an ncclUniqueId and shares it with the others. Each id serves one reducer.
std::string make_nccl_id();

// A bf16 all-reduce needs these kernels, which kernels/cuda/own/kernels.h describes.
struct Bf16Kernels {
  void (*narrow)(cudaStream_t, std::span<const float>, std::span<std::uint16_t>);
  void (*add)(cudaStream_t, std::span<const std::uint16_t>, std::span<std::uint16_t>);
  void (*widen)(cudaStream_t, std::span<const std::uint16_t>, std::span<float>);
};

// The reducer runs on its own stream, ordered by events with the `work` stream. This returns once a
// small test all-reduce has given the right result, and NCCL has allocated what the buckets will
// need. Throws ReducerFailure, or ReducerOutOfMemory if the GPU has too little room.
std::unique_ptr<Reducer> make_nccl_reducer(cudaStream_t work, const ReducerOptions& options,
                                           Bf16Kernels bf16);

}  // namespace trainerd::inline comm
