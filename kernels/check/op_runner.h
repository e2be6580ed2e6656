// The op runner runs one kernel alone, between guard bytes, so that its results can be checked.
#pragma once

#include <map>

#include "kernels/backend.h"
#include "kernels/check/op_cases.h"

namespace trainerd::inline kernels {

// Tensors are NCHW, by name. A gradient's name is its tensor's with a prime: "weight'".
using Tensors = std::map<std::string, std::vector<float>>;

// The operands are the inputs, the parameters and an output gradient.
Tensors random_operands(const OpCase& op);
// These lie on a grid that every precision holds exactly, so that no rounding flips a ReLU.
Tensors coarse_operands(const OpCase& op);

enum class Passes { inference, forward, both };

// This overwrites between the passes all that the kernel did not ask to keep. It throws Failure if
// the kernel writes outside a buffer, or leaves anything but zeros in a layout's padding.
Tensors run_op(const Backend& backend, const OpCase& op, const Tensors& operands, Passes passes);

}  // namespace trainerd::inline kernels
