#include "kernels/cuda/runtime.h"

#include "base/error.h"

namespace trainerd::inline kernels::cuda {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  const char* advice = status == cudaErrorMemoryAllocation
                           ? ". Another process may have taken its memory: see nvidia-smi"
                           : "";
  throw Failure("the GPU could not {}: {}{}", action, cudaGetErrorString(status), advice);
}

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  return Stream(stream);
}

Event make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "make an event");
  return Event(event);
}

}  // namespace trainerd::inline kernels::cuda
