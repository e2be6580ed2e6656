// These helpers check the CUDA runtime's errors and own its handles.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <span>
#include <type_traits>

#include "kernels/precision.h"

namespace trainerd::inline kernels::cuda {

// On an error this throws Failure. `action` completes "the GPU could not".
void check(cudaError_t status, const char* action);

template <auto Destroy>
struct Destroyer {
  template <class Handle>
  void operator()(Handle handle) const noexcept {
    Destroy(handle);
  }
};
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

Stream make_stream();
Event make_event(unsigned flags = cudaEventDisableTiming);

// A queue is the stream on which kernels are launched, and the precision of their tensors.
struct Queue {
  cudaStream_t stream = nullptr;
  Precision precision = Precision::fp32;
  // With these zeroed counters, sums over rows are totalled by their last block.
  std::span<unsigned> tickets{};
};

}  // namespace trainerd::inline kernels::cuda
