#pragma once

#include <map>

#include "kernels/backend.h"
#include "tests/kernels/op_cases.h"

namespace trainerd {

// Plain tensors by name. A gradient's name is its tensor's with a prime: "weight'".
using Tensors = std::map<std::string, std::vector<float>>;

// Inputs, parameters and an output gradient.
Tensors random_operands(const OpCase& op);

enum class Passes { inference, forward, both };

// Runs a kernel as a plan would. All that it did not ask to keep is overwritten between the passes.
// Throws if it writes outside a buffer or leaves anything but zeros in a layout's padding.
Tensors run_op(const Backend& backend, const OpCase& op, const Tensors& operands, Passes passes);

// The CPU back end on each instruction set that this processor has, the widest first.
std::vector<std::unique_ptr<Backend>> cpu_backends(int threads, bool deterministic);

}  // namespace trainerd
