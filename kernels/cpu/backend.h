#pragma once

#include "kernels/host_backend.h"

namespace trainerd {

struct CpuOptions {
  int threads = 1;
  bool deterministic = false;  // Results must not depend on `threads`.
};

// oneDNN for convolutions and matrix products, and our own vector kernels for the rest, in the
// widest instruction set that the processor has. Use it from the thread that made it.
std::unique_ptr<HostBackend> make_cpu_backend(const CpuOptions& options);

}  // namespace trainerd
