#include <algorithm>
#include <regex>
#include <set>
#include <variant>

#include "kernels/check/numbers.h"
#include "kernels/check/op_suite.h"
#include "kernels/cpu/backend.h"
#include "kernels/reference/backend.h"
#include "tests/kernels/cpu_backends.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

// This loss has the operands' output gradient as its gradient.
double projected_output(const Backend& backend, const OpCase& op, const Tensors& operands) {
  const Tensors results = run_op(backend, op, operands, Passes::forward);
  const std::vector<float>& output = results.at("output");
  double sum = 0;
  for (std::size_t i = 0; i < output.size(); ++i)
    sum += double{output[i]} * operands.at("output'")[i];
  return sum;
}

void check_by_differences(const Backend& backend, const OpCase& op, const std::string& name,
                          const std::vector<float>& gradient) {
  constexpr Index kProbes = 8;
  constexpr float kStep = 2e-3F;
  Tensors operands = random_operands(op);
  const double centre = projected_output(backend, op, operands);
  const double typical = norm(gradient) / std::sqrt(static_cast<double>(gradient.size()));
  Index smooth = 0;
  for (Index probe = 0; probe < kProbes; ++probe) {
    const Index i = (probe * 7919 + 3) % std::ssize(gradient);
    float& value = operands.at(name)[i];
    const float original = value;
    const auto slope = [&](float step) {
      value = original + step;
      return (projected_output(backend, op, operands) - centre) / (value - original);
    };
    const double above = slope(kStep);
    const double below = slope(-kStep);
    value = original;
    const double tolerance = 5e-3 * (std::abs(gradient[i]) + typical) + 1e-4;
    // Across the kink of a ReLU or a maximum there is no one slope.
    if (std::abs(above - below) > 2 * tolerance) continue;
    ++smooth;
    INFO(name << "[" << i << "]");
    CHECK((above + below) / 2 == Approx(gradient[i]).margin(tolerance));
  }
  CHECK(smooth >= kProbes / 2);
}

}  // namespace

TEST_CASE("every op has a test row") {
  std::set<std::size_t> tested;
  for (const OpCase& op : small_op_cases()) tested.insert(op.op.index());
  CHECK(tested.size() == std::variant_size_v<Op>);
}

TEST_CASE("every op agrees with its reference on every instruction set") {
  for (const bool deterministic : {false, true}) {
    for (const auto& backend : cpu_backends(2, deterministic)) {
      for (const OpCase& op : op_cases()) {
        INFO(backend->description());
        CHECK_NONE(op_mismatches(*backend, op, random_operands(op), 1e-5));
      }
    }
  }
}

TEST_CASE("every op passes a finite-difference check") {
  for (const auto& backend : {make_reference_backend(), make_cpu_backend({})}) {
    for (const OpCase& op : small_op_cases()) {
      INFO(backend->description() << ": " << op.name);
      for (const auto& [name, values] : run_op(*backend, op, random_operands(op), Passes::both)) {
        if (!name.ends_with('\'')) continue;
        check_by_differences(*backend, op, name.substr(0, name.size() - 1), values);
      }
    }
  }
}

TEST_CASE("deterministic kernels give the same bits on any number of threads") {
  check_same_bits_on_any_threads(op_cases());
}

TEST_CASE("the CPU's description is plain, and its fingerprint tells instruction sets apart") {
  // Two of Highway's targets may share our kernels, since the build leaves some targets out.
  std::set<std::string> descriptions;
  std::set<std::string> fingerprints;
  for (const auto& backend : cpu_backends(1, true)) {
    CHECK(std::regex_match(backend->description(), std::regex(R"([-\w]+, oneDNN [\d.]+)")));
    CHECK(!backend->description().starts_with("AVX3"));
    CHECK_SAYS(backend->fingerprint(), " at level 0x");
    CHECK(fingerprints.insert(backend->fingerprint()).second ==
          descriptions.insert(backend->description()).second);
  }
}

TEST_CASE("dropout drops at its rate and each sample has its own mask") {
  const OpCase op{"", Dropout{0.3F}, {{2, 50, 20, 20}}};
  Tensors operands = random_operands(op);
  std::fill(operands["input0"].begin(), operands["input0"].end(), 0.7F);
  const std::vector<float> y =
      run_op(*make_cpu_backend({}), op, operands, Passes::forward)["output"];
  const std::size_t half = y.size() / 2;
  double dropped = 0;
  double dropped_in_both = 0;
  for (std::size_t i = 0; i < half; ++i) {
    dropped += y[i] == 0;
    dropped_in_both += y[i] == 0 && y[half + i] == 0;
  }
  CHECK(dropped / half == Approx(0.3).margin(0.01));
  CHECK(dropped_in_both / half == Approx(0.09).margin(0.01));
  CHECK(*std::max_element(y.begin(), y.end()) == Approx(1));
}

}  // namespace trainerd
