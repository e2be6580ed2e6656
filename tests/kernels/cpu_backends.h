#pragma once

#include <hwy/targets.h>

#include <vector>

#include "kernels/cpu/backend.h"

namespace trainerd {

// The CPU back end on each instruction set that this processor has, the widest first.
inline std::vector<std::unique_ptr<HostBackend>> cpu_backends(int threads, bool deterministic) {
  std::vector<std::unique_ptr<HostBackend>> backends;
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    backends.push_back(make_cpu_backend({threads, deterministic}));
  }
  hwy::SetSupportedTargetsForTest(0);
  return backends;
}

}  // namespace trainerd
