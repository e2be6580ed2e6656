// These check that candidates and cuDNN's engines are kept only if they are right and faster.

#include "models/plan/candidates.h"

#include "base/file.h"
#include "kernels/check/op_suite.h"
#include "models/graph/builder.h"
#include "tests/gpu/doubles/machine.h"
#include "tests/gpu/open_device.h"
#include "tests/gpu/small_models.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace trainerd {
namespace {

using Outcome = Verdict::Outcome;

class PlantedFault {
 public:
  explicit PlantedFault(const char* fault) { setenv("GPU_DOUBLE_FAULT", fault, 1); }
  PlantedFault(const PlantedFault&) = delete;
  PlantedFault& operator=(const PlantedFault&) = delete;
  ~PlantedFault() { unsetenv("GPU_DOUBLE_FAULT"); }
};

struct Chosen {
  Choices choices;
  std::string kernels;  // It has each kernel's name on a line.

  bool has(const std::string& words) const { return kernels.find(words) != std::string::npos; }
};

Chosen choose_for(const Model& plain, const Device& device, bool is_timed, Index samples = 4,
                  Mode mode = Mode::training) {
  const Model model = fuse(plain, device);
  Chosen chosen{choose_candidates({model, device, samples, mode, is_timed}), ""};
  for (const FusedNode& node : chosen.choices.graph.nodes)
    chosen.kernels += kernel_name(model, node) + "\n";
  return chosen;
}

// This has a convolution, its batch norm and ReLU, and then a second convolution.
Model two_convolutions(Shape input, const Conv& first, Index filters = 8) {
  ModelBuilder net("two", {input, kSmallClasses});
  const Value x = net.relu(net.batch_norm("bn", net.conv("first", kImages, first, {})));
  const Value second = net.conv("second", x, {filters, net.window(x, {3, 3})}, {});
  return net.finish(net.dense("fc", net.global_average(second), kSmallClasses, {}));
}

Model two_convolutions() { return two_convolutions({1, 3, 4, 4}, {8, {}}); }

}  // namespace

TEST_CASE("every candidate has a place in the small models and passes its trial") {
  for (const char* fault : {"", "unrounded-sums"}) {
    const PlantedFault planted(fault);
    for (const Precision precision : kPrecisions) {
      INFO(name_of(precision) << " " << fault);
      const auto device = open_device(precision);
      const Chosen net = choose_for(build_small_model("bottleneck", 16), *device, false);
      CHECK_NONE(net.choices.faults);
      for (const char* form : {"fold", "pool", "shortcut norm", "ceiling", "backwards", "totals"})
        CHECK_SAYS(net.kernels, form);
      CHECK(net.has("moments") == is_half(precision));
      CHECK(net.has("input norm + its gradients + moments") == (precision == Precision::fp16));
      CHECK(net.choices.graph.weight_launches == WeightLaunches::one_for_all_layers);
    }
  }
  for (const Mode mode : {Mode::training, Mode::inference}) {
    const Chosen net =
        choose_for(build_small_model("hybrid", 8), *open_device(Precision::fp16), false, 4, mode);
    CHECK_NONE(net.choices.faults);
    for (const char* form :
         {"conv + bias", "token dense + bias", "token dense + activation", "layer norm + add"})
      CHECK_SAYS(net.kernels, form);
  }
}

TEST_CASE("a stem of any window folds") {
  const auto device = open_device();
  const std::vector<Window> windows{{{3, 2, 0, 1}, {3, 2, 1, 0}},
                                    {{4, 4}, {4, 4}},
                                    {{11, 4, 2, 2}, {5, 4, 2, 2}},
                                    {{2, 3}, {1, 3}},
                                    {{14, 14}, {14, 14}}};
  for (const Window& window : windows) {
    for (const Index channels : {1, 3, 4}) {
      const Chosen net =
          choose_for(two_convolutions({1, channels, 15, 29}, {5, window}), *device, false, 2);
      CHECK_NONE(net.choices.faults);
      CHECK_SAYS(net.kernels, "fold");
    }
  }
}

TEST_CASE("a candidate with an error of 3% is dropped") {
  for (const auto& [fault, form, precision] :
       {std::tuple("wrong-moments", "moments", Precision::bf16),
        std::tuple("wrong-moments", "moments", Precision::fp16),
        std::tuple("short-moments", "moments", Precision::bf16),
        std::tuple("wrong-norm", "input norm", Precision::fp16),
        std::tuple("wrong-norm-gradients", "its gradients", Precision::fp16)}) {
    INFO(fault);
    REQUIRE(choose_for(two_convolutions(), *open_device(precision), true).has(form));
    const PlantedFault planted(fault);
    const Chosen net = choose_for(two_convolutions(), *open_device(precision), true);
    CHECK(!net.has(form));
    CHECK(net.choices.count(Outcome::wrong) == 1);
    CHECK_SAYS(join(net.choices.faults, ""), " is off by ");
  }
}

TEST_CASE("an engine that adds its moments to what lay there is dropped, however long the sums") {
  const PlantedFault planted("adding-moments");
  const Chosen net =
      choose_for(two_convolutions({1, 3, 48, 48}, {8, {}}), *open_device(Precision::bf16), false);
  CHECK(!net.has("moments"));
  CHECK(net.choices.count(Outcome::wrong) == 1);
}

TEST_CASE("a slow candidate is dropped only where candidates are timed") {
  const PlantedFault planted("slow-moments");
  const Chosen timed = choose_for(two_convolutions(), *open_device(Precision::bf16), true);
  CHECK(!timed.has("moments"));
  CHECK(timed.has("totals"));
  CHECK(timed.choices.count(Outcome::wrong) == 0);
  CHECK(choose_for(two_convolutions(), *open_device(Precision::bf16), false).has("moments"));
}

TEST_CASE("a deterministic run leaves no sum over the batch to cuDNN") {
  const Chosen net = choose_for(two_convolutions(), *open_device(Precision::fp16, true), false);
  CHECK(net.has("input norm"));
  CHECK(!net.has("moments"));
  CHECK(!net.has("its gradients"));
}

TEST_CASE("a frozen layer is not merged with one that learns") {
  const Model model = frozen_up_to(two_convolutions(), "bn");
  const Chosen net = choose_for(model, *open_device(Precision::fp16), false);
  CHECK_NONE(net.choices.faults);
  CHECK(!net.has("input norm"));
  CHECK(!net.has("moments"));
}

TEST_CASE("verdicts are cached for the engines that they were reached with") {
  const Scratch cache;
  const auto choose = [&] {
    const auto device = cuda::make_device({0, "Double", Precision::fp16, false, cache.path()});
    return choose_for(two_convolutions(), *device, true);
  };
  const auto overwrite = [&](const std::string& name_start, const char* text) {
    for (const Path& file : entries_of(cache.path())) {
      if (file.filename().string().starts_with(name_start)) write_atomically(file, text);
    }
  };
  const Chosen first = choose();
  CHECK(first.choices.trials > 3);
  const Chosen second = choose();
  CHECK(second.choices.trials == 0);
  CHECK(second.kernels == first.kernels);
  CHECK(second.choices.counts == first.choices.counts);

  overwrite("candidate-", "kept\n");
  CHECK(choose().choices.trials == first.choices.trials);
  overwrite("input-gradient-", "");
  const PlantedFault planted("fastest-engine");
  const Index trials = choose().choices.trials;
  CHECK(trials > 0);
  CHECK(trials < first.choices.trials);
}

TEST_CASE("with little free memory a deterministic run still makes the same choices") {
  const Model model = two_convolutions({1, 3, 64, 64}, {64, {}}, 64);
  const auto choose = [&](bool deterministic) {
    return choose_for(model, *open_device(Precision::fp16, deterministic), false, 256);
  };
  gpu_double::is_dry() = true;
  const std::string with_room = choose(true).kernels;
  setenv("GPU_DOUBLE_MEMORY", "900000000", 1);
  CHECK(choose(true).kernels == with_room);
  CHECK(choose(false).choices.count(Outcome::unavailable) > 0);
  unsetenv("GPU_DOUBLE_MEMORY");
  gpu_double::is_dry() = false;
}

TEST_CASE("the tuner passes over an engine that is wrong at the real shape") {
  const OpCase op{"conv", Conv{16, {{3, 2, 1, 1}, {3, 1, 2, 2, 2}}, 2}, {{3, 16, 9, 7}}};
  const auto engines = [&] {
    return open_device(Precision::bf16)
        ->prepare({op.op, op.inputs, output_shape(op.op, op.inputs)})
        ->tune();
  };
  CHECK(engines() == " 5 5 5");
  {
    const PlantedFault planted("fastest-engine");
    CHECK(engines() == " 4 4 4");
    CHECK_NONE(op_mismatches(*open_device(Precision::bf16), op, coarse_operands(op), 1e-2));
  }
  for (const char* fault :
       {"convolution", "wrong-input-gradient", "wrong-weight-gradient", "short-weight-gradient"}) {
    const PlantedFault planted(fault);
    CHECK_SAYS(message_of<NoEngine>(engines), "no engine that gets right results");
  }
}

}  // namespace trainerd
