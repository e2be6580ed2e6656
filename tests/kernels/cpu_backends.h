// These helpers run a test on every instruction set, or on several thread counts.
#pragma once

#include <hwy/targets.h>

#include <vector>

#include "kernels/check/op_runner.h"
#include "kernels/cpu/backend.h"
#include "tests/support/catch.h"

namespace trainerd {

// This returns a back end for each instruction set that the CPU has, the widest first.
inline std::vector<std::unique_ptr<HostBackend>> cpu_backends(int threads, bool deterministic) {
  std::vector<std::unique_ptr<HostBackend>> backends;
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    backends.push_back(make_cpu_backend({threads, deterministic}));
  }
  hwy::SetSupportedTargetsForTest(0);
  return backends;
}

inline void check_same_bits_on_any_threads(const std::vector<OpCase>& cases,
                                           Precision precision = Precision::fp32) {
  for (const OpCase& op : cases) {
    const Tensors operands = random_operands(op);
    const Tensors alone =
        run_op(*make_cpu_backend({1, true, precision}), op, operands, Passes::both);
    for (const int threads : {2, 7}) {
      INFO(op.name << " on " << threads);
      const bool same = alone == run_op(*make_cpu_backend({threads, true, precision}), op, operands,
                                        Passes::both);
      CHECK(same);
    }
  }
}

}  // namespace trainerd
