// This runs one training step at batch size 256 on dry doubles, which compute nothing. They count
// each launch of a kernel, and each byte of the operands that it is given.
#pragma once

#include "kernels/precision.h"
#include "tests/gpu/doubles/machine.h"

namespace trainerd {

// Candidates are not timed here, so every one that cuDNN offers is kept.
enum class Fusions { none, plain, candidates };

gpu_double::Tally traffic_of_a_step(const std::string& name, Precision precision, Fusions fusions);

}  // namespace trainerd
