#include "daemon/worker/step_sum.h"

#include "base/text.h"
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
    for (const auto& [range, factored] : buckets_of(model, {64, 32}, std::nullopt)) {
      CHECK(range.end == end);
      CHECK((range.size() > 0 && (factored != nullptr || range.size() * kFloatBytes <= 16 << 20)));
      end = range.begin;
    }
    CHECK(end == 0);
  }
}

TEST_CASE("slices add up and buckets leave during the last one") {
  const Model model = model_named("lenet");
  const auto backend = make_reference_backend();
  const std::vector<Bucket> buckets = buckets_of(model, {}, std::nullopt);
  for (const bool fixed_point : {false, true}) {
    CountingReducer reducer;
    Alarm misfit = 0;
    StepSum sum(model, *backend, {.fixed_point = fixed_point, .most_own_slices = 3});
    for (const Index slices : {3, 0, 1}) {
      reducer.started = 0;
      sum.begin(3, 3, slices, reducer, &misfit);
      for (Index slice = 1; slice <= slices; ++slice) {
        std::fill(sum.values().begin(), sum.values().end(), static_cast<float>(slice));
        sum.complete_from(buckets[0].range.begin);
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

TEST_CASE("a dense layer stays as its factors where that costs less") {
  const Model model = model_named("vgg16");
  const auto factored = [&](FactorTerms terms) {
    std::vector<std::string> names;
    for (const Bucket& bucket : buckets_of(model, terms, std::nullopt)) {
      if (bucket.factored != nullptr) names.push_back(bucket.factored->name);
    }
    return join(names, " ");
  };
  // The last layer has only 10 units.
  CHECK(factored({4, 2}) == "classifier.6 classifier.3 classifier.0");
  CHECK(factored({128, 32}) == "classifier.3 classifier.0");
  CHECK(factored({1024, 32}).empty());
  CHECK(factored({1024, 1024}) == "classifier.3 classifier.0");
  CHECK(factored({1024, 32, 1e4, 2}) == "classifier.0");
  CHECK(factored({1024, 32, 1e4}) == "classifier.3 classifier.0");
  CHECK(factored({2048, 32, 1e9}).empty());
  CHECK(factored({}).empty());
}

TEST_CASE("buckets are longer on a link whose latency is worth more bytes") {
  const Model model = model_named("resnet50");
  const auto count = [&](LinkSpeed link) { return buckets_of(model, {}, link).size(); };
  CHECK(count({1e-4, 1e7}) > count({1e-4, 3e9}));
  CHECK(count({1e-4, 3e9}) > count({1e-2, 3e9}));
}

TEST_CASE("a benchmark is as long as tf_cnn_benchmarks' unless that takes minutes") {
  CHECK(pick_benchmark_length(0.1) == BenchmarkLength{10, 100});
  CHECK(pick_benchmark_length(10) == BenchmarkLength{1, 7});
  CHECK(pick_benchmark_length(1000) == BenchmarkLength{1, 1});
}

}  // namespace trainerd
