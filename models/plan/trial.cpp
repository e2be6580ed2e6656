#include "models/plan/trial.h"

#include <algorithm>
#include <array>

#include "kernels/check/numbers.h"
#include "models/plan/program.h"

namespace trainerd::inline models {
namespace {

using Work = std::function<void()>;

// Inputs are off centre, so that a norm has a mean to remove. Gradients are small and centred, so
// that their sums over a batch fit in fp16.
constexpr NoiseRange kInputNoise{-0.5F, 1};
constexpr NoiseRange kGradientNoise{-0.0625F, 0.0625F};

void require_room(const Device& device, Index bytes) {
  constexpr Index kSpareBytes = Index{64} << 20;
  if (bytes + kSpareBytes > device.free_bytes())
    throw NoRoomForTrial("the GPU has too little free memory to try a candidate");
}

Verdict::Outcome faster_of(const TrialSetup& setup, const Work& plain, const Work& candidate) {
  constexpr std::size_t kRounds = 3;
  if (!setup.is_timed) return Verdict::Outcome::kept;
  std::array<Work, 2> sides{plain, candidate};
  for (Work& side : sides) {
    if (!setup.uses_graphs) continue;
    side = [graph = std::shared_ptr(setup.device.capture(side))] { graph->replay(); };
  }
  // The sides take turns, so that a change in the card's clock affects both.
  const std::vector<float> laps = setup.device.time_laps([&](const Device::Lap& lap) {
    for (std::size_t turn = 0; turn < 2 * kRounds; ++turn) {
      sides[turn % 2]();
      lap();
    }
  });
  std::array best{laps[0], laps[1]};
  for (std::size_t turn = 0; turn < laps.size(); ++turn)
    best[turn % 2] = std::min(best[turn % 2], laps[turn]);
  return best[1] < best[0] ? Verdict::Outcome::kept : Verdict::Outcome::slower;
}

// Two right forms round differently, so a value near zero may pass one's ReLU and not the other's.
// That changes a gradient by a few percent, which would hide a fault of that size. So a trial runs
// twice: strictly with biases that keep every channel far from zero, and loosely with biases that
// make the ReLUs cut through every channel.
enum class Relus { far_from_zero, at_zero };
constexpr double kToleranceAtZero = 0.25;

// This is a model whose state holds only the parameters of one subgraph, with random values.
class TrialState {
 public:
  TrialState(Model model, const Subgraph& graph) : model_(std::move(model)) {
    for (const FusedNode& fused : graph.nodes) {
      tensors_.insert(tensors_.end(), fused.parameters.begin(), fused.parameters.end());
      if (fused.form.ceiling) ceiling_ = fused.form.ceiling;
    }
    for (const Index tensor : tensors_) {
      model_.tensors[tensor].offset = size_;
      size_ += round_up(model_.tensors[tensor].size(), kParameterAlignment);
    }
  }

  const Model& model() const { return model_; }
  const std::vector<Index>& tensors() const { return tensors_; }
  Index bytes() const { return size_ * kFloatBytes; }

  bool has_relu() const {
    return std::ranges::any_of(model_.nodes, [&](const Node& n) { return has(n) && rectifies(n); });
  }

  std::vector<float> values(Relus relus) const {
    std::vector<float> all = noise(size_, 0);
    for (const Node& node : model_.nodes) {
      if (!has(node)) continue;
      const Parameter& weight = model_.tensors[node.parameters[0]];
      shape_weight(weight, part(std::span(all), weight.range()));
      if (node.parameters.size() < 2 || !rectifies(node)) continue;
      shape_bias(relus, part(std::span(all), model_.tensors[node.parameters[1]].range()));
    }
    return all;
  }

 private:
  bool has(const Node& node) const {
    return !node.parameters.empty() && std::ranges::count(tensors_, node.parameters[0]) > 0;
  }
  bool rectifies(const Node& node) const {
    const auto relu = [](const auto& op) {
      if constexpr (requires { op.relu; }) return op.relu;
      return false;
    };
    return ceiling_ || std::visit(relu, node.op);
  }

  // Every layer's output gets a deviation of about a half.
  static void shape_weight(const Parameter& weight, std::span<float> values) {
    const bool is_gain = weight.dims.size() == 1;
    const Index fan_in = weight.size() / weight.dims[0];
    const float scale = std::sqrt(3 / static_cast<float>(fan_in));
    for (float& value : values)
      value = is_gain ? std::copysign(0.25F, value) + value / 2 : value * scale;
  }

  // Of four channels, two lie above zero and two below. Some are moved up to the ceiling.
  void shape_bias(Relus relus, std::span<float> values) const {
    constexpr float kFar = 3;
    for (std::size_t c = 0; c < values.size(); ++c) {
      values[c] = relus == Relus::at_zero ? values[c] / 4 : c % 2 == 0 ? kFar : -kFar;
      if (c % 4 >= 2) values[c] += ceiling_.value_or(0);
    }
  }

  Model model_;
  std::vector<Index> tensors_;
  std::optional<float> ceiling_;
  Index size_ = 0;
};

// A Side is the plain form or the candidate, with memory of its own.
class Side {
 public:
  Side(const Device& device, const TrialState& state, std::span<const float> values, Plan plan)
      : device_(device),
        model_(state.model()),
        arena_(device.allocate(plan.arena_bytes)),
        sum_(device.allocate(state.bytes())),
        program_(model_, device, std::move(plan),
                 {arena_.as<std::byte>(), values, sum_.as<float>()}) {}

  const Plan& plan() const { return program_.plan(); }
  std::span<float> floats(BufferId buffer) const { return program_.floats(buffer); }

  void run() {
    program_.run_forward({});
    program_.run_backward();
  }

  // The arena starts with other values on each side, as stale ones would lie there in a step. They
  // are so large that a kernel which adds to them is wrong even in a sum over millions of rows.
  void run_on_noise(Index stale_stream) {
    constexpr Index kChannels = 8;
    const Shape whole{std::ssize(arena_.as<float>()) / kChannels, kChannels};
    device_.fill_with_noise(whole, ElementType::fp32, {1e15F, 2e15F}, stale_stream,
                            arena_.as<float>().data());
    Index stream = 0;
    const auto fill = [&](Value value, BufferId buffer, NoiseRange range) {
      if (buffer == kNoBuffer) return;
      device_.fill_with_noise(model_.shapes[value].with_samples(plan().samples),
                              ElementType::activation, range, ++stream, floats(buffer).data());
    };
    for (const Port& input : plan().inputs) fill(input.value, input.buffer, kInputNoise);
    for (const Port& output : plan().outputs) fill(output.value, output.gradient, kGradientNoise);
    run();
  }

  std::vector<float> sum() const {
    std::vector<float> values(sum_.as<float>().size());
    device_.copy(sum_.as<float>(), std::span(values));
    device_.finish();
    return values;
  }

 private:
  const Device& device_;
  const Model& model_;
  Pages arena_;
  Pages sum_;
  Program program_;
};

// This returns a description of the first result that differs, if any does.
std::optional<std::string> first_difference(const Device& device, const TrialState& state,
                                            const Side& plain, const Side& candidate, Relus relus) {
  const double strict = tolerance_of(device.options().precision);
  const double of_gradients = relus == Relus::at_zero ? kToleranceAtZero : strict;
  std::optional<std::string> fault;
  const auto require = [&](const std::string& what, Difference difference, double tolerance) {
    if (fault || difference.is_within(tolerance)) return;
    fault = fmt::format("{} is off by {:.2g}%", what, 100 * difference.error / difference.expected);
  };
  for (std::size_t i = 0; i < plain.plan().outputs.size(); ++i) {
    const Port& expected = plain.plan().outputs[i];
    const Port& got = candidate.plan().outputs[i];
    require("the output",
            device.compare(candidate.floats(got.buffer), plain.floats(expected.buffer),
                           ElementType::activation),
            strict);
    if (expected.moments == kNoBuffer) continue;
    const Index channels = std::ssize(plain.floats(expected.moments)) / 2;
    for (const Range moment : {Range{0, channels}, Range{channels, 2 * channels}}) {
      require("a moment of the output",
              device.compare(part(candidate.floats(got.moments), moment),
                             part(plain.floats(expected.moments), moment), ElementType::fp32),
              strict);
    }
  }
  for (std::size_t i = 0; i < plain.plan().inputs.size(); ++i) {
    if (plain.plan().inputs[i].gradient == kNoBuffer) continue;
    require("the input's gradient",
            device.compare(candidate.floats(candidate.plan().inputs[i].gradient),
                           plain.floats(plain.plan().inputs[i].gradient), ElementType::activation),
            of_gradients);
  }
  const std::vector<float> expected_sum = plain.sum();
  const std::vector<float> got_sum = candidate.sum();
  for (const Index index : state.tensors()) {
    const Parameter& tensor = state.model().tensors[index];
    if (tensor.role == ParameterRole::constant) continue;
    const auto expected = part(std::span(expected_sum), tensor.range());
    require(tensor.is_learned() ? "the gradient of " + tensor.name : tensor.name,
            {distance(part(std::span(got_sum), tensor.range()), expected), norm(expected)},
            tensor.is_learned() ? of_gradients : strict);
  }
  return fault;
}

}  // namespace

Verdict try_form(const TrialSetup& setup, const Subgraph& plain, const Subgraph& candidate) {
  const Device& device = setup.device;
  const TrialState state(setup.model, candidate);
  const auto plan_of = [&](const Subgraph& graph) {
    return make_plan(state.model(), device, setup.samples, setup.mode, graph, Ports::kept);
  };
  Plan candidate_plan = plan_of(candidate);
  Plan plain_plan = plan_of(plain);
  require_room(device, plain_plan.arena_bytes + candidate_plan.arena_bytes + 3 * state.bytes());
  const std::string engines = candidate_plan.tune();
  plain_plan.tune();

  const Pages values = device.allocate(state.bytes());
  Side plain_side(device, state, values.as<float>(), std::move(plain_plan));
  Side candidate_side(device, state, values.as<float>(), std::move(candidate_plan));
  for (const Relus relus : {Relus::far_from_zero, Relus::at_zero}) {
    const std::vector<float> on_host = state.values(relus);
    device.copy(on_host, values.as<float>());
    plain_side.run_on_noise(-1);
    candidate_side.run_on_noise(-2);
    if (const auto fault = first_difference(device, state, plain_side, candidate_side, relus))
      return {Verdict::Outcome::wrong, *fault};
    if (!state.has_relu()) break;
  }
  return {faster_of(
              setup, [&] { plain_side.run(); }, [&] { candidate_side.run(); }),
          engines};
}

Verdict try_weight_launches(const TrialSetup& setup, const Plan& plan) {
  constexpr Index kChannels = 8;
  const Device& device = setup.device;
  const PlannedWeights& weights = plan.weights;
  const Index copy_bytes = plan.buffers[weights.copies].bytes;
  const Index gradient_bytes =
      setup.mode == Mode::training ? plan.buffers[weights.gradients].bytes : 0;
  const Index state_bytes = round_up(setup.model.size * kFloatBytes, kAlignmentBytes);
  require_room(device, 3 * state_bytes + 2 * copy_bytes + gradient_bytes);

  const auto allocate_noise = [&](Index bytes, ElementType type, Index pixel_bytes) {
    Pages pages = device.allocate(bytes);
    if (bytes > 0)
      device.fill_with_noise({bytes / pixel_bytes, kChannels}, type, kInputNoise, 0,
                             pages.as<float>().data());
    return pages;
  };
  const Pages state = allocate_noise(state_bytes, ElementType::fp32, kChannels * kFloatBytes);
  const Pages gradients =
      allocate_noise(gradient_bytes, ElementType::activation, device.tensor_bytes({1, kChannels}));
  const std::array copies{device.allocate(copy_bytes), device.allocate(copy_bytes)};
  const std::array sums{device.allocate(state_bytes), device.allocate(state_bytes)};
  const auto converted_with = [&](int side, WeightLaunches launches) {
    const std::shared_ptr converter = device.make_weight_converter(
        weights.layers,
        {state.as<float>().data(), sums[side].as<float>().data(),
         copies[side].as<std::byte>().data(), gradients.as<std::byte>().data()},
        launches);
    // The gradients come in two ranges, as if there were two buckets.
    Work convert = [converter, count = std::ssize(weights.layers)] {
      converter->make_working_copies();
      converter->make_gradients_canonical({count / 2, count});
      converter->make_gradients_canonical({0, count / 2});
    };
    convert();
    return convert;
  };
  const Work plain = converted_with(0, WeightLaunches::one_for_each_layer);
  const Work candidate = converted_with(1, WeightLaunches::one_for_all_layers);
  if (!device.compare(copies[1].as<float>(), copies[0].as<float>(), ElementType::activation)
           .is_within(0) ||
      !device.compare(sums[1].as<float>(), sums[0].as<float>(), ElementType::fp32).is_within(0)) {
    return {Verdict::Outcome::wrong, "its weights differ"};
  }
  return {faster_of(setup, plain, candidate)};
}

}  // namespace trainerd::inline models
