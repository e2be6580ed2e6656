#pragma once

#include <map>

#include "kernels/backend.h"
#include "kernels/check/op_cases.h"

namespace trainerd {

// Plain tensors by name. A gradient's name is its tensor's with a prime: "weight'".
using Tensors = std::map<std::string, std::vector<float>>;

// Inputs, parameters and an output gradient.
Tensors random_operands(const OpCase& op);
// The same on a grid that every precision holds exactly, and on which no rounding flips a ReLU.
Tensors coarse_operands(const OpCase& op);

enum class Passes { inference, forward, both };

// Runs a kernel as a plan would. All that it did not ask to keep is overwritten between the passes.
// Throws Failure if it writes outside a buffer or leaves anything but zeros in a layout's padding.
Tensors run_op(const Backend& backend, const OpCase& op, const Tensors& operands, Passes passes);

}  // namespace trainerd
