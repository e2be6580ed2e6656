#include "models/plan/plan.h"
#include "base/memory.h"
#include "kernels/check/numbers.h"
#include "kernels/cpu/backend.h"
#include "kernels/reference/backend.h"
#include "models/graph/model.h"
#include "models/plan/inference.h"
#include "models/plan/program.h"
#include "models/zoo/zoo.h"
#include "tests/support/catch.h"
#include "tests/support/tiny_model.h"

namespace trainerd {
namespace {

constexpr Index kSamples = 4;

struct Step {
  double loss;
  std::vector<float> sum;
};

std::vector<float> start_of(const Model& model) {
  std::vector<float> state(model.size);
  initialize(model, 3, state);
  return state;
}

Step run_step(const Model& model, const Backend& backend, const std::vector<float>& state) {
  Plan plan = make_plan(model, backend, kSamples, Mode::training);
  const Pages arena(plan.arena_bytes);
  std::fill(arena.as<float>().begin(), arena.as<float>().end(), NAN);
  std::vector<float> sum(model.summed_size);
  Program program(model, backend, std::move(plan), {arena.as<std::byte>(), state, sum});
  const std::vector<Target> targets{{0}, {2}, {1}, {2}};
  const std::vector<float> images = noise(kSamples * model.input().size(), 0);
  std::vector<std::int32_t> ranks(kSamples);
  std::vector<float> losses(kSamples);
  program.import_images(images.data());
  program.forward({.targets = targets.data(), .label_ranks = ranks.data()}, losses);

  // What is declared complete is taken at once, as the exchange would take it.
  Step step{Score::of(targets, losses, ranks).loss, std::vector<float>(sum.size(), NAN)};
  Index taken_from = std::ssize(sum);
  const auto take = [&](Index offset) {
    for (; taken_from > offset; --taken_from) step.sum[taken_from - 1] = sum[taken_from - 1];
  };
  program.backward(std::vector<float>(kSamples, 1), {take});
  return step;
}

Model zoo_model(const char* name, Index classes) {
  const ModelSpec& entry = zoo_entry(name);
  return entry.build({entry.input, classes});
}

}  // namespace

TEST_CASE("the derived backward pass agrees with finite differences") {
  const Model model = tiny_model();
  const auto backend = make_reference_backend();
  std::vector<float> state = start_of(model);
  const Step step = run_step(model, *backend, state);
  for (const Parameter& tensor : model.tensors) {
    if (!tensor.is_learned()) continue;
    const Index i = tensor.offset + tensor.size() / 2;
    const auto loss_at = [&](float change) {
      std::vector<float> moved = state;
      moved[i] += change;
      return run_step(model, *backend, moved).loss;
    };
    INFO(tensor.name);
    CHECK((loss_at(1e-3F) - loss_at(-1e-3F)) / 2e-3 ==
          Approx(step.sum[i]).epsilon(0.01).margin(5e-4));
  }
}

TEST_CASE("a fused plan on the CPU gives the sum of the plain one") {
  const Model model = tiny_model();
  const auto cpu = make_cpu_backend({2});
  const Model fused = fuse(model, *cpu);
  CHECK(fused.nodes.size() == model.nodes.size() - 4);
  const Step expected = run_step(model, *make_reference_backend(), start_of(model));
  const Step got = run_step(fused, *cpu, start_of(model));
  CHECK(got.loss == Approx(expected.loss).epsilon(1e-5));
  CHECK(distance(got.sum, expected.sum) < 1e-5 * norm(expected.sum));
}

TEST_CASE("a depthwise convolution with its norms gives the sum of the separate layers") {
  const std::vector<Window> windows{{{3, 1, 1, 1}, {3, 1, 1, 1}},
                                    {{5, 2, 2, 2}, {3, 2, 0, 1}},
                                    {{1, 3}, {2, 4, 0, 1}},
                                    {{3, 2, 4, 0, 2}, {3, 1, 0, 3, 3}}};
  for (const Window& window : windows) {
    for (const int kind : {0, 1, 2, 3}) {
      ModelBuilder net("mobile", {{1, 3, 9, 19}, 3});
      const auto unit = [&](const std::string& name, Value x, const Conv& conv) {
        x = net.batch_norm(name + ".bn", net.conv(name, x, conv, {}));
        if (kind == 0) return x;
        return kind == 1   ? net.relu(x, Relu{0.75F})
               : kind == 2 ? net.apply(Activation{Activation::Kind::silu}, {x})
                           : net.relu(x);
      };
      Value x = unit("first", unit("expand", kImages, {20, {}}), {20, window, 20});
      x = unit("second", net.concat({x, x}), {40, windows[0], 40});
      const Model model = net.finish(net.dense("fc", x, 3, {}));
      const Step expected = run_step(model, *make_reference_backend(), start_of(model));
      std::vector<float> first_sum;
      // These numbers of threads take both schedules.
      for (const int threads : {1, 7}) {
        INFO("kind " << kind << ", window " << &window - windows.data());
        const auto cpu = make_cpu_backend({threads, true});
        const Model fused = fuse(model, *cpu);
        CHECK(make_plan(fused, *cpu, kSamples, Mode::training).forward.size() == 6);
        const Step got = run_step(fused, *cpu, start_of(model));
        CHECK(distance(got.sum, expected.sum) < 2e-5 * norm(expected.sum));
        if (first_sum.empty()) first_sum = got.sum;
        CHECK(got.sum == first_sum);
      }
    }
  }
}

TEST_CASE("an activation inside the next product gives the sum of the separate layers") {
  ModelBuilder net("tokens", {{1, 24, 67, 1}, 3});
  Value x = net.apply(Activation{}, {net.apply("fc1", TokenDense{70}, {kImages})});
  x = net.apply(Activation{Activation::Kind::hard_swish}, {net.apply("fc2", TokenDense{19}, {x})});
  const Model model =
      net.finish(net.dense("head", net.conv("conv", x, {9, {{1, 2}, {}}}, {}), 3, {}));
  const Step expected = run_step(model, *make_reference_backend(), start_of(model));
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    if (!cpu_has(precision)) continue;
    const auto cpu = make_cpu_backend({2, false, precision});
    const Model fused = fuse(model, *cpu);
    if (precision == Precision::fp32)
      CHECK(make_plan(fused, *cpu, kSamples, Mode::training).forward.size() == 5);
    CHECK(distance(run_step(fused, *cpu, start_of(model)).sum, expected.sum) <
          (precision == Precision::fp32 ? 1e-5 : 2e-2) * norm(expected.sum));
  }
}

TEST_CASE("a model that only runs forward has no separate batch norms and the same logits") {
  for (const char* name : {"resnet50_v1.5", "mobilenet", "efficientnet_b0"}) {
    const Model model = zoo_entry(name).build({{1, 3, 32, 32}, 5});
    std::vector<float> state = start_of(model);
    for (const Parameter& tensor : model.tensors) {
      if (tensor.dims.size() > 1) continue;
      const std::vector<float> changes = noise(tensor.size(), tensor.offset);
      for (Index i = 0; i < tensor.size(); ++i) state[tensor.offset + i] += 0.3F * changes[i];
    }
    const std::vector<float> images = noise(2 * model.input().size(), 0);
    const auto logits_of = [&](const Model& network, const HostBackend& backend) {
      const Model without_loss = cut_after(network, network.logits());
      Inference inference(without_loss, backend, state, 2);
      inference.program().import_images(images.data());
      const std::span<const float> logits = inference.run(2);
      return std::vector(logits.begin(), logits.end());
    };
    const auto cpu = make_cpu_backend({2});
    const Model fused = fuse(model, *cpu);
    INFO(name);
    const std::vector<float> expected = logits_of(model, *cpu);
    CHECK(distance(logits_of(fused, *cpu), expected) < 1e-5 * norm(expected));
    // At this size the last layers see one pixel, and run as dense layers.
    const Plan plan = make_plan(fused, *cpu, 2, Mode::inference);
    for (const FusedNode& node : plan.graph.nodes) {
      if (fused.shapes[node.output].pixels() > 1)
        CHECK(!std::holds_alternative<BatchNorm>(fused.nodes[node.node].op));
    }
  }
}

TEST_CASE("leaving out the tokens that nothing reads changes no gradient") {
  ModelBuilder net("tokens", {{1, 24, 5, 1}, 3});
  const Value attended = net.apply(Attention{2}, {net.apply("qkv", TokenDense{72}, {kImages})});
  Value x = net.add(kImages, net.apply(DropPath{0.4F}, {attended}));
  Value branch = net.apply("fc1", TokenDense{24}, {net.layer_norm("norm", x)});
  x = net.add(x, net.dropout(net.apply(Activation{}, {branch}), {0.3F}));
  const Model model =
      net.finish(net.dense("head", net.apply(Slice{SampleAxis::rows, {1, 2}}, {x}), 3, {}));
  const auto backend = make_reference_backend();
  const Model fused = fuse(model, *backend);
  CHECK(fused.shapes[branch].h == 2);
  CHECK(fused.shapes[attended].h == 5);
  const Step expected = run_step(model, *backend, start_of(model));
  CHECK(distance(run_step(fused, *backend, start_of(model)).sum, expected.sum) <
        1e-6 * norm(expected.sum));
}

TEST_CASE("buffers that are live at once never overlap and the others share memory") {
  const auto backend = make_cpu_backend({});
  const Plan plan =
      make_plan(fuse(zoo_model("inception3", 10), *backend), *backend, 2, Mode::training);
  Index clashes = 0;
  Index unshared_bytes = 0;
  for (const Buffer& a : plan.buffers) {
    unshared_bytes += a.bytes;
    clashes += a.offset + a.bytes > plan.arena_bytes;
    for (const Buffer& b : plan.buffers) {
      const bool at_once = a.first_use <= b.last_use && b.first_use <= a.last_use;
      const bool overlap =
          std::max(a.offset, b.offset) < std::min(a.offset + a.bytes, b.offset + b.bytes);
      clashes += &a != &b && at_once && overlap;
    }
  }
  CHECK(clashes == 0);
  CHECK(plan.arena_bytes < unshared_bytes / 2);
}

TEST_CASE("a plan keeps little more than the outputs of its convolutions") {
  const auto backend = make_cpu_backend({});
  for (const char* name : {"resnet50", "resnet50_v2", "inception3"}) {
    const Model model = fuse(zoo_model(name, 10), *backend);
    Index conv_bytes = 0;
    for (const Node& node : model.nodes) {
      if (std::holds_alternative<Conv>(node.op))
        conv_bytes += backend->tensor_bytes(model.shapes[node.output].with_samples(32));
    }
    INFO(name);
    CHECK(make_plan(model, *backend, 32, Mode::training).arena_bytes < conv_bytes * 4 / 3);
  }
}

TEST_CASE("the zoo has the parameter counts of the tools that it replaces") {
  CHECK(zoo_model("mlp", 10).parameter_count() == 397'510);
  CHECK(zoo_model("lenet", 1001).parameter_count() == 2'173'353);
  CHECK(zoo_model("small_vgg", 10).parameter_count() == 7'908'298);
  CHECK(zoo_model("vgg16", 1001).parameter_count() == 138'361'641);
  CHECK(zoo_model("resnet50", 1001).parameter_count() == 25'559'081);
  CHECK(zoo_model("resnet50_v1.5", 1001).parameter_count() == 25'559'081);
  CHECK(zoo_model("inception3", 1001).parameter_count() == 23'819'401);
}

TEST_CASE("every model of the zoo takes its smallest images") {
  for (const ModelSpec& entry : zoo()) {
    const Shape input{1, 1, entry.smallest_side, entry.smallest_side};
    CHECK_NOTHROW(entry.build({input, 2}));
  }
}

TEST_CASE("a layer that does not fit its input is named") {
  ModelBuilder net("net", {{1, 5, 4, 4}});
  CHECK_SAYS(message_of([&] {
               net.conv("split", kImages, {4, {}, 2}, {});
             }),
             "layer 1 (split): 5 channels and 4 filters do not split into 2 groups");
}

TEST_CASE("weights start with the stated spread") {
  const Model model = zoo_model("mlp", 10);
  const std::vector<float> state = start_of(model);
  const auto weights = part(std::span(state), model.tensors[0].range());
  constexpr double kLeftByTruncation = 0.8796;
  CHECK(norm(weights) / std::sqrt(weights.size()) == Approx(0.1 * kLeftByTruncation).epsilon(0.01));
  CHECK(*std::max_element(weights.begin(), weights.end()) <= 0.2F);
}

}  // namespace trainerd
