// The CPU back end runs our own vector kernels, in the widest instruction set that the CPU has, and
// oneDNN for the rest. Use it only from the thread that made it.
#pragma once

#include "kernels/host_backend.h"
#include "kernels/precision.h"

namespace trainerd::inline kernels {

struct CpuOptions {
  int threads = 1;
  bool deterministic = false;             // Results must not depend on `threads`.
  Precision precision = Precision::fp32;  // Tensors are stored in it, and most products use it.
};

// The description and the fingerprint of a back end in bf16 end with this. Checkpoints store it,
// and a resumed run looks for it there, so the text must not change.
constexpr std::string_view kInBf16 = ", with bf16 products";

// This says whether the CPU has instructions that multiply in that precision.
bool cpu_has(Precision precision);

std::unique_ptr<HostBackend> make_cpu_backend(const CpuOptions& options);

}  // namespace trainerd::inline kernels
