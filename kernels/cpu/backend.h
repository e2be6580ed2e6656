#pragma once

#include "kernels/host_backend.h"
#include "kernels/precision.h"

namespace trainerd {

struct CpuOptions {
  int threads = 1;
  bool deterministic = false;             // Results must not depend on `threads`.
  Precision precision = Precision::fp32;  // Of the factors in a convolution's direct products.
};

// How the description of a back end in bf16 ends.
constexpr std::string_view kInBf16 = ", with bf16 products";

// Whether this processor multiplies in that precision itself.
bool cpu_has(Precision precision);

// Our own vector kernels, in the widest instruction set that the processor has, and oneDNN for the
// rest. Use it from the thread that made it.
std::unique_ptr<HostBackend> make_cpu_backend(const CpuOptions& options);

}  // namespace trainerd
