// The op suite compares a back end's kernels with the reference, and lists the mismatches.
#pragma once

#include "kernels/check/op_runner.h"
#include "kernels/precision.h"

namespace trainerd::inline kernels {

// This checks training and inference. A result may be off by `tolerance` times its norm.
std::vector<std::string> op_mismatches(const Backend& backend, const OpCase& op,
                                       const Tensors& operands, double tolerance);

// This checks every op, on coarse operands and with room for the precision's rounding.
std::vector<std::string> suite_mismatches(const Backend& backend, Precision precision);

}  // namespace trainerd::inline kernels
