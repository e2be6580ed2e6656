#include "daemon/worker/step_sum.h"

#include "daemon/sizing.h"
#include "kernels/reference/backend.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

// Counts what is sent, and otherwise stands for a job of one.
class CountingReducer final : public Reducer {
 public:
  Index started = 0;

  void start(const Sum& /*bucket*/) override { ++started; }
  void join() override {}
  void abort() noexcept override {}
  bool is_recordable() const override { return false; }
};

Model model_named(const std::string& name) {
  return zoo_entry(name).build({zoo_entry(name).input, 10});
}

}  // namespace

TEST_CASE("buckets cover the sum from its end in bounded pieces") {
  for (const Design& entry : zoo()) {
    const Model model = model_named(entry.name);
    Index end = model.summed_size;
    for (const Range bucket : buckets_of(model)) {
      CHECK(bucket.end == end);
      CHECK((bucket.size() > 0 && bucket.size() * kFloatBytes <= 16 << 20));
      end = bucket.begin;
    }
    CHECK(end == 0);
  }
}

TEST_CASE("slices add up and buckets leave during the last one") {
  const Model model = model_named("lenet");
  const auto backend = make_reference_backend();
  const std::vector<Range> buckets = buckets_of(model);
  for (const bool fixed_point : {false, true}) {
    CountingReducer reducer;
    Alarm misfit = 0;
    StepSum sum(model, *backend, {.fixed_point = fixed_point, .most_own_slices = 3});
    for (const Index slices : {3, 0, 1}) {
      reducer.started = 0;
      sum.begin(3, slices, reducer, &misfit);
      for (Index slice = 1; slice <= slices; ++slice) {
        std::fill(sum.values().begin(), sum.values().end(), static_cast<float>(slice));
        sum.complete_from(buckets[0].begin);
        CHECK(reducer.started == (slice == slices ? 1 : 0));
        sum.complete_from(0);
        sum.end_slice();
      }
      sum.finish();
      CHECK(misfit == 0);
      CHECK(reducer.started == std::ssize(buckets));
      const Index total = slices * (slices + 1) / 2;
      CHECK(std::count(sum.values().begin(), sum.values().end(), total) == model.summed_size);
    }
  }
}

TEST_CASE("a benchmark is as long as tf_cnn_benchmarks' unless that takes minutes") {
  CHECK(pick_benchmark_length(0.1) == BenchmarkLength{10, 100});
  CHECK(pick_benchmark_length(10) == BenchmarkLength{1, 7});
  CHECK(pick_benchmark_length(1000) == BenchmarkLength{1, 1});
}

}  // namespace trainerd
