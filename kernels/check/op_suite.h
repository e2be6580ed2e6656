#pragma once

#include "kernels/check/op_runner.h"
#include "kernels/precision.h"

namespace trainerd {

// How a back end's results for one op differ from the reference's, in training and in inference. A
// result may be off by `tolerance` times its length. Empty if all agree.
std::vector<std::string> op_mismatches(const Backend& backend, const OpCase& op,
                                       const Tensors& operands, double tolerance);

// The same for the whole suite, on coarse operands and with room for the precision's rounding.
std::vector<std::string> suite_mismatches(const Backend& backend, Precision precision);

}  // namespace trainerd
