#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

#include "kernels/precision.h"

namespace trainerd::cuda {

// Throws Failure. `action` completes "the GPU could not".
void check(cudaError_t status, const char* action);

// Owns one of NVIDIA's opaque handles.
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

// Where kernels are launched, and the precision of the tensors that they work on.
struct Queue {
  cudaStream_t stream = nullptr;
  Precision precision = Precision::fp32;
};

}  // namespace trainerd::cuda
