// These test the CPU's own convolutions, on layers large enough for every way of splitting the
// work.

#include <fmt/core.h>

#include "kernels/check/numbers.h"
#include "kernels/check/op_suite.h"
#include "kernels/reference/backend.h"
#include "tests/kernels/cpu_backends.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

constexpr WindowAxis kOne{1};
constexpr WindowAxis kThree{3, 1, 1, 1};
constexpr WindowAxis kFive{5, 1, 2, 2};
constexpr WindowAxis kSeven{7, 1, 3, 3};

std::vector<OpCase> conv_cases() {
  return {
      {"many tiles, in rows longer than a strip",
       Conv{17, {kThree, kThree}, 1, true, true},
       {{3, 9, 30, 61}}},
      {"few tiles of many filters", Conv{150, {kThree, kThree}}, {{1, 18, 8, 7}}},
      {"many channels, in two waves", Conv{4, {kOne, kThree}}, {{1, 130, 21, 40}}},
      {"small tiles", Conv{16, {kThree, kThree}}, {{9, 16, 2, 2}}},
      {"small tiles of many filters", Conv{100, {kThree, kThree}}, {{3, 90, 5, 6}}},
      {"many small tiles, with a stride",
       Conv{40, {{3, 2, 1, 1}, {3, 2, 1, 1}}},
       {{9, 70, 11, 12}}},
      {"no padding", Conv{8, {{3}, {3}}}, {{2, 8, 11, 10}}},
      {"more padding than taps", Conv{8, {{3, 1, 4, 3}, {3, 1, 0, 5}}, 1, true}, {{2, 8, 7, 6}}},
      {"5x5", Conv{12, {kFive, kFive}}, {{2, 10, 14, 11}}},
      {"5x5 in small tiles", Conv{8, {kFive, kFive}}, {{9, 8, 2, 2}}},
      {"7x1", Conv{12, {kSeven, kOne}}, {{2, 10, 17, 5}}},
      {"7x7", Conv{4, {kSeven, kSeven}}, {{2, 4, 8, 8}}},
      {"a stride", Conv{12, {{3, 2, 1, 1}, {3, 2, 0, 1}}}, {{2, 10, 16, 24}}},
      {"a stride that leaves inputs over", Conv{12, {{3, 2}, {3, 2, 3, 0}}}, {{9, 10, 6, 3}}},
      {"1x1 with a stride and padding", Conv{12, {{1, 2, 1, 0}, {1, 2}}}, {{2, 10, 7, 8}}},
      {"1x1 of many pixels", Conv{80, {}}, {{3, 16, 15, 15}}},
      {"1x1 of many weights", Conv{528, {}}, {{3, 272, 2, 2}}},
      {"1x1 of many tiles that span samples", Conv{53, {}, 1, true}, {{41, 70, 5, 5}}},
      {"1x1 with a stride, in many tiles", Conv{20, {{1, 2}, {1, 3}}}, {{3, 24, 21, 40}}},
      {"1x1 of a long sum", Conv{600, {}, 1, true, true}, {{1, 590, 3, 3}}},
      {"a first layer of several bands",
       Conv{20, {kFive, {3, 2, 1, 0}}, 1, true, true},
       {{2, 3, 30, 37}}},
  };
}

double relative_error(const Tensors& got, const Tensors& expected, const std::string& name) {
  return distance(got.at(name), expected.at(name)) / norm(expected.at(name));
}

}  // namespace

TEST_CASE("every method of convolution agrees with the reference") {
  for (const OpCase& op : conv_cases()) {
    const Tensors operands = random_operands(op);
    const Tensors expected = run_op(*make_reference_backend(), op, operands, Passes::both);
    for (const int threads : {1, 5}) {
      for (const auto& backend : cpu_backends(threads, false)) {
        const Tensors got = run_op(*backend, op, operands, Passes::both);
        for (const char* name : {"output", "input0'", "weight'", "bias'"}) {
          if (!expected.contains(name)) continue;
          INFO(op.name << ", " << name << ", " << threads << " threads of "
                       << backend->description());
          CHECK(relative_error(got, expected, name) < 1e-5);
        }
      }
    }
  }
}

TEST_CASE("every method of convolution is deterministic on any number of threads") {
  check_same_bits_on_any_threads(conv_cases());
}

TEST_CASE("in bf16 every op agrees with its reference to that precision") {
  if (!cpu_has(Precision::bf16)) SKIP_TEST("this processor has no bf16");
  const auto backend = make_cpu_backend({2, false, Precision::bf16});
  CHECK_NONE(suite_mismatches(*backend, Precision::bf16));
  for (const OpCase& op : conv_cases())
    CHECK_NONE(op_mismatches(*backend, op, coarse_operands(op), tolerance_of(Precision::bf16)));
  const OpCase op{"", Conv{32, {}}, {{2, 32, 5, 5}}};
  const double error = relative_error(
      run_op(*backend, op, random_operands(op), Passes::both),
      run_op(*make_reference_backend(), op, random_operands(op), Passes::both), "weight'");
  CHECK((error > 1e-4 && error < 1e-2));
}

TEST_CASE("in bf16 every op is deterministic on any number of threads") {
  if (!cpu_has(Precision::bf16)) SKIP_TEST("this processor has no bf16");
  check_same_bits_on_any_threads(op_cases(), Precision::bf16);
  check_same_bits_on_any_threads(conv_cases(), Precision::bf16);
}

// It prints the table in docs/performance.md.
TEST_CASE("the rounding of Winograd's method in real layers", "[.]") {
  const std::vector<OpCase> layers{
      {"3x3, 64 channels", Conv{64, {kThree, kThree}}, {{2, 64, 56, 56}}},
      {"3x3, 512 channels", Conv{512, {kThree, kThree}}, {{2, 512, 14, 14}}},
      {"5x5, 32 channels", Conv{64, {kFive, kFive}}, {{32, 32, 14, 14}}},
      {"1x7, 192 channels", Conv{192, {kOne, kSeven}}, {{4, 192, 17, 17}}},
      {"1x1, 512 channels: direct", Conv{512, {}}, {{4, 512, 14, 14}}},
  };
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    if (!cpu_has(precision)) continue;
    for (const OpCase& op : layers) {
      const Tensors operands = random_operands(op);
      const Tensors expected = run_op(*make_reference_backend(), op, operands, Passes::both);
      const Tensors got =
          run_op(*make_cpu_backend({1, false, precision}), op, operands, Passes::both);
      fmt::print("| {} | {} |", op.name, name_of(precision));
      for (const char* name : {"output", "input0'", "weight'"}) {
        fmt::print(" {:.1e} |", relative_error(got, expected, name));
        CHECK(relative_error(got, expected, name) <
              (precision == Precision::fp32 ? 1e-5 : tolerance_of(precision)));
      }
      fmt::print("\n");
    }
  }
}

}  // namespace trainerd
