#include "kernels/check/numbers.h"
#include "kernels/fixed_point.h"
#include "kernels/reference/backend.h"
#include "tests/kernels/cpu_backends.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

constexpr Index kCount = 20'003;  // It spans several pieces and a partial vector.

bool add_as_fixed_point(float term, float limit, std::span<std::int64_t> total) {
  ErrorFlag out_of_range = 0;
  make_reference_backend()->add_as_fixed_point({&term, 1}, limit, total, &out_of_range);
  return out_of_range == 0;
}

std::vector<float> after_updates(const HostBackend& backend, UpdateRule rule) {
  std::vector<float> state = noise(kCount, 0);
  state.resize(3 * kCount, 0.25F);
  for (int step = 1; step <= 3; ++step) {
    const std::vector<float> gradients = noise(kCount, step);
    backend.update({rule, 0.1F, 0.01F, 0.9F, 0.99F, 1e-3F, kCount, state.data(), gradients.data(),
                    &state[kCount], &state[2 * kCount]});
  }
  return state;
}

}  // namespace

TEST_CASE("the optimizer gives the same bits on every instruction set") {
  for (const UpdateRule rule : {UpdateRule::sgd, UpdateRule::momentum, UpdateRule::nesterov,
                                UpdateRule::rmsprop, UpdateRule::adam}) {
    const std::vector<float> expected = after_updates(*make_reference_backend(), rule);
    for (const auto& backend : cpu_backends(2, false)) {
      INFO(backend->description() << ", rule " << static_cast<int>(rule));
      CHECK(distance(after_updates(*backend, rule), expected) == 0);
    }
  }
}

// Otherwise workers with different CPUs would drift apart.
TEST_CASE("factors give the same gradient and update on every instruction set") {
  constexpr Index kSamples = 5;
  constexpr Index kUnits = 13;
  constexpr Index kFeatures = 4112;  // It spans several tiles.
  std::vector<float> inputs = noise(kSamples * kFeatures, 1);
  std::vector<float> gradients = noise(kSamples * kUnits, 2);
  const Factors factors{{kSamples, kFeatures}, kUnits, {inputs.data(), gradients.data()}};
  const auto results_of = [&](const HostBackend& backend) {
    constexpr Index kWeights = kUnits * kFeatures;
    std::vector<float> all = noise(3 * kWeights, 0);
    backend.update_by_factors({UpdateRule::momentum, 0.1F, 0.01F, 0.9F, 0, 0, kWeights, all.data(),
                               nullptr, &all[kWeights]},
                              factors);
    backend.multiply_factors(factors, &all[2 * kWeights]);
    return all;
  };
  const std::vector<float> expected = results_of(*make_reference_backend());
  for (const auto& backend : cpu_backends(2, false)) {
    INFO(backend->description());
    CHECK(distance(results_of(*backend), expected) == 0);
  }
}

TEST_CASE("a value that is not finite is found wherever it is") {
  for (const auto& backend : cpu_backends(2, false)) {
    CHECK(backend->all_finite(noise(kCount, 0)));
    for (const Index place : {Index{0}, kCount / 2, kCount - 1}) {
      for (const float bad : {NAN, -INFINITY}) {
        std::vector<float> values = noise(kCount, 0);
        values[place] = bad;
        CHECK(!backend->all_finite(values));
      }
    }
  }
}

TEST_CASE("a fixed-point sum has no order") {
  const auto sum = [](std::initializer_list<float> terms) {
    std::vector<std::int64_t> total(1);
    for (const float term : terms) REQUIRE(add_as_fixed_point(term, fixed_point_limit(3), total));
    float value = 0;
    make_reference_backend()->take_from_fixed_point(total, {&value, 1});
    CHECK(total[0] == 0);
    return value;
  };
  CHECK(sum({1e6F, 0x1p-20F, -1e6F}) == 0x1p-20F);
  CHECK(sum({1e6F, -1e6F, 0x1p-20F}) == 0x1p-20F);
}

TEST_CASE("fixed point refuses what could overflow") {
  std::vector<std::int64_t> total(1);
  for (const float term : {NAN, INFINITY, -3e6F}) {
    CHECK(!add_as_fixed_point(term, fixed_point_limit(2), total));
  }
}

}  // namespace trainerd
