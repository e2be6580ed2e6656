#include "daemon/train/step/gradient_reducer.h"

#include "base/text.h"
#include "daemon/train/sizing.h"
#include "daemon/train/step/server_update.h"
#include "kernels/reference/backend.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

// Counts what is sent, and otherwise stands for a job of one.
class CountingReducer final : public Reducer {
 public:
  Index started = 0;

  void start(const AllReduce& /*bucket*/) override { ++started; }
  void join() override {}
  void abort() noexcept override {}
  bool is_capturable() const override { return false; }
};

Model model_named(const std::string& name) {
  return zoo_entry(name).build({zoo_entry(name).input, 10});
}

}  // namespace

TEST_CASE("buckets cover the sum from its end in bounded pieces") {
  for (const ModelSpec& entry : zoo()) {
    const Model model = model_named(entry.name);
    Index end = model.summed_size;
    for (const auto& [range, factored] : train::buckets_of(model, {64, 32}, std::nullopt)) {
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
  const std::vector<train::Bucket> buckets = train::buckets_of(model, {}, std::nullopt);
  for (const bool fixed_point : {false, true}) {
    CountingReducer reducer;
    ErrorFlag misfit = 0;
    train::GradientReducer sum(model, *backend, {.fixed_point = fixed_point, .max_own_slices = 3});
    for (const Index slices : {3, 0, 1}) {
      reducer.started = 0;
      sum.begin_step(3, 3, slices, reducer, &misfit);
      for (Index slice = 1; slice <= slices; ++slice) {
        std::fill(sum.values().begin(), sum.values().end(), static_cast<float>(slice));
        sum.reduce_ready_buckets(buckets[0].range.begin);
        CHECK(reducer.started == (slice == slices ? 1 : 0));
        sum.reduce_ready_buckets(0);
        sum.end_slice();
      }
      sum.finish_all_reduce();
      CHECK(misfit == 0);
      CHECK(reducer.started == std::ssize(buckets));
      const Index total = slices * (slices + 1) / 2;
      CHECK(std::count(sum.values().begin(), sum.values().end(), total) == model.summed_size);
    }
  }
}

TEST_CASE("the next bucket is awaited only where its all-reduce can overlap") {
  const Model model = model_named("lenet");
  const auto backend = make_reference_backend();
  const auto awaited_in_slice = [&](train::GradientReducer& gradients, Index slice) {
    CountingReducer reducer;
    gradients.begin_step(2, 2, 2, reducer, nullptr);
    for (Index earlier = 0; earlier < slice; ++earlier) {
      gradients.reduce_ready_buckets(0);
      gradients.end_slice();
    }
    std::vector<Index> offsets;
    do {
      offsets.push_back(gradients.awaited_offset());
      gradients.reduce_ready_buckets(offsets.back());
    } while (offsets.back() > 0);
    CHECK(gradients.awaited_offset() == 0);
    return offsets;
  };
  const std::vector<Index> only_the_end{0};
  const train::NetworkSpeed network{1e-4, 1e8};

  train::GradientReducer gradients(model, *backend, {.max_own_slices = 2});
  CHECK(awaited_in_slice(gradients, 1) == only_the_end);
  gradients.fit_to(network, 2);
  std::vector<Index> begins;
  for (const train::Bucket& bucket : gradients.buckets()) begins.push_back(bucket.range.begin);
  REQUIRE(begins.size() > 1);
  CHECK(awaited_in_slice(gradients, 1) == begins);
  CHECK(awaited_in_slice(gradients, 0) == only_the_end);
  gradients.forget_peers();
  CHECK(awaited_in_slice(gradients, 1) == only_the_end);

  train::GradientReducer serial(model, *backend, {.overlap = false, .max_own_slices = 2});
  serial.fit_to(network, 2);
  CHECK(awaited_in_slice(serial, 1) == only_the_end);
}

TEST_CASE("a dense layer stays as its factors where that costs less") {
  const Model model = model_named("vgg16");
  const auto factored = [&](train::FactorCosts costs) {
    std::vector<std::string> names;
    for (const train::Bucket& bucket : train::buckets_of(model, costs, std::nullopt)) {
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

TEST_CASE(
    "a GPU sends factors only where the whole gradient cannot hide behind the backward pass") {
  const Model model = model_named("vgg16");
  const auto backend = make_reference_backend();
  const auto options_for = [](const train::DeviceProfile& device, Index batch_size, int workers) {
    return train::GradientReducer::Options{.factors = {batch_size * workers, batch_size},
                                           .flops = device.factor_flops,
                                           .backward_flops = device.backward_flops,
                                           .slice_samples = batch_size};
  };
  const auto factored = [&](const train::GradientReducer::Options& options, double link_speed) {
    train::GradientReducer gradients(model, *backend, options);
    gradients.fit_to({5e-5, link_speed},
                     static_cast<int>(options.factors.batch_size / options.slice_samples));
    std::vector<std::string> names;
    for (const train::Bucket& bucket : gradients.buckets()) {
      if (bucket.factored != nullptr) names.push_back(bucket.factored->name);
    }
    return join(names, " ");
  };
  constexpr double kNvlink = 100e9;
  constexpr double kPcie = 10e9;
  constexpr double kTenGigabit = 1.25e9;
  constexpr double kGigabit = 125e6;

  for (const int workers : {2, 4, 8}) {
    for (const Index batch_size : {16, 32, 64, 128}) {
      INFO(workers << " workers with " << batch_size << " samples each");
      const auto options = options_for(train::kGpuProfile, batch_size, workers);
      CHECK(factored(options, kNvlink).empty());
      CHECK_SAYS(factored(options, kTenGigabit), "classifier.0");
      CHECK(factored(options, kGigabit) == "classifier.3 classifier.0");
    }
  }

  auto options = options_for(train::kGpuProfile, 128, 2);
  CHECK(factored(options, kPcie).empty());
  options.overlap = false;
  CHECK(factored(options, kPcie) == "classifier.3 classifier.0");

  // The link's speed changes nothing for a CPU on a fast network, or for a deterministic run.
  CHECK(factored(options_for(train::kCpuProfile, 64, 2), kNvlink) == "classifier.3 classifier.0");
  options = options_for(train::kGpuProfile, 64, 2);
  options.fixed_point = true;
  CHECK(factored(options, kNvlink) == "classifier.3 classifier.0");
}

TEST_CASE("buckets are longer on a link whose latency is worth more bytes") {
  const Model model = model_named("resnet50");
  const auto count = [&](train::NetworkSpeed network) {
    return train::buckets_of(model, {}, network).size();
  };
  CHECK(count({1e-4, 1e7}) > count({1e-4, 3e9}));
  CHECK(count({1e-4, 3e9}) > count({1e-2, 3e9}));
}

TEST_CASE("a server's update has the bits of the reference back end") {
  const Model model = model_named("resnet20");
  for (const UpdateRule rule : {UpdateRule::sgd, UpdateRule::nesterov, UpdateRule::adam}) {
    const Optimizer optimizer(model, {rule, 1e-3, 0.9, 0.99, 1e-8});
    std::vector<float> state(optimizer.state_size());
    std::vector<float> gradients(model.summed_size);
    for (Index i = 0; i < std::ssize(state); ++i) state[i] = static_cast<float>(i % 7) / 9;
    for (Index i = 0; i < model.summed_size; ++i) gradients[i] = static_cast<float>(i % 5 - 2) / 3;
    const std::vector<ParameterKind> kinds = optimizer.parameter_kinds();
    const StateView view = optimizer.view_of(state, kinds);
    const auto rows_now = [&] {
      std::vector<std::vector<std::byte>> rows;
      for (const auto bytes : {std::as_bytes(view.tensors), std::as_bytes(view.parameter_kinds),
                               std::as_bytes(view.moments), std::as_bytes(view.squares)})
        rows.emplace_back(bytes.begin(), bytes.end());
      return rows;
    };
    auto served = rows_now();
    const train::ServerUpdate update{optimizer.commit_at(3, 0.1, 0)};
    apply_update(*make_reference_backend(), update.commit, optimizer.ranges(), view, gradients);
    train::apply_served_update(served, std::as_writable_bytes(std::span(gradients)),
                               {reinterpret_cast<const char*>(&update), sizeof update});
    CHECK((served == rows_now()));
  }
}

TEST_CASE("a benchmark is as long as tf_cnn_benchmarks' unless that takes minutes") {
  CHECK(train::pick_benchmark_length(0.1) == train::BenchmarkLength{10, 100});
  CHECK(train::pick_benchmark_length(10) == train::BenchmarkLength{1, 7});
  CHECK(train::pick_benchmark_length(1000) == train::BenchmarkLength{1, 1});
}

}  // namespace trainerd
