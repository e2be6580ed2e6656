#include "kernels/check/op_suite.h"

#include "base/error.h"
#include "kernels/check/numbers.h"
#include "kernels/reference/backend.h"

namespace trainerd::inline kernels {

std::vector<std::string> op_mismatches(const Backend& backend, const OpCase& op,
                                       const Tensors& operands, double tolerance) {
  constexpr double kRounding = 1e-6;  // A result may be all zeros.
  std::vector<std::string> mismatches;
  for (const Passes passes : {Passes::both, Passes::inference}) {
    const std::string name = op.name + (passes == Passes::inference ? " in inference" : "");
    try {
      const Tensors got = run_op(backend, op, operands, passes);
      for (const auto& [result, expected] :
           run_op(*make_reference_backend(), op, operands, passes)) {
        const double error = distance(got.at(result), expected);
        if (error <= tolerance * norm(expected) + kRounding) continue;
        mismatches.push_back(
            fmt::format("{}: {} is off by {:.2g} in {:.2g}", name, result, error, norm(expected)));
      }
    } catch (const Failure& failure) {
      mismatches.push_back(fmt::format("{}: {}", name, failure.what()));
    }
  }
  return mismatches;
}

std::vector<std::string> suite_mismatches(const Backend& backend, Precision precision) {
  std::vector<std::string> all;
  for (const OpCase& op : op_cases()) {
    const auto found = op_mismatches(backend, op, coarse_operands(op), tolerance_of(precision));
    all.insert(all.end(), found.begin(), found.end());
  }
  return all;
}

}  // namespace trainerd::inline kernels
