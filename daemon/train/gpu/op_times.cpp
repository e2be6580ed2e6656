#include "daemon/train/gpu/op_times.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "models/plan/program.h"

namespace trainerd::train {
namespace {

struct OpTime {
  std::string pass;
  std::string kernel;
  std::string layer{};
  double flops = 0;
  double bytes = 0;
  double milliseconds = 0;
  double roofline = 0;  // It is in milliseconds too.
};

// Both are measured, since a data sheet's figures are never reached.
struct Peaks {
  double bytes_per_millisecond;
  double flops_per_millisecond;
};

double best_milliseconds(const Device& device, const std::function<void()>& work) {
  return std::ranges::min(device.time_laps([&](const Device::Lap& lap) {
    for (int round = 0; round < 4; ++round) {
      work();
      lap();
    }
  }));
}

// The copy and the product are no larger than the job, so that they fit where it does.
Peaks measure_peaks(const Device& device, Index arena_bytes, double flops) {
  const Index bytes = std::min(arena_bytes / 2, Index{1} << 30);
  const Pages from = device.allocate(bytes);
  const Pages to = device.allocate(bytes);
  const double copying =
      best_milliseconds(device, [&] { device.copy(from.as<std::byte>(), to.as<std::byte>()); });

  const auto side = static_cast<Index>(
      std::bit_floor(static_cast<std::uint64_t>(std::clamp(std::cbrt(flops / 16), 8.0, 4096.0))));
  const Shape square{side, side};
  const Op product = Dense{.units = side, .bias = false};
  const std::unique_ptr<Kernel> kernel = device.prepare({product, {square}, square, false});
  const Pages input = device.allocate(device.tensor_bytes(square));
  const Pages output = device.allocate(device.tensor_bytes(square));
  const Pages workspace = device.allocate(kernel->needs().forward_workspace_bytes);
  device.fill_with_noise(square, ElementType::activation, {-1, 1}, 0, input.as<float>().data());
  Operands io;
  io.inputs = {input.as<float>().data()};
  io.working_weights = input.as<float>().data();
  io.output = output.as<float>().data();
  io.workspace = workspace.as<std::byte>().data();
  const double multiplying = best_milliseconds(device, [&] { kernel->forward(io, {}); });
  return {2 * static_cast<double>(bytes) / copying, 2 * std::pow(side, 3) / multiplying};
}

// The traffic counts each tensor of the task once, which is the least that any kernel could do.
OpTime cost_of(const Model& model, const Plan& plan, const KernelTask& task, bool is_forward) {
  const FusedNode& fused = plan.graph.nodes[task.kernel];
  const Node& node = model.nodes[fused.node];
  OpTime op{is_forward ? "forward" : "backward", kernel_name(model, fused), node.name};
  std::vector<BufferId> tensors{task.output, task.side_output, task.output_gradient,
                                task.second_output_gradient, task.side_gradient};
  tensors.insert(tensors.end(), task.inputs.begin(), task.inputs.end());
  tensors.insert(tensors.end(), task.input_gradients.begin(), task.input_gradients.end());
  for (const BufferId tensor : tensors) {
    if (tensor != kNoBuffer) op.bytes += static_cast<double>(plan.buffers[tensor].bytes);
  }
  const int products =
      is_forward || std::ranges::count(task.input_gradients, kNoBuffer) > 0 ? 1 : 2;
  if (const auto weights = plan.kernels[task.kernel]->needs().weights)
    op.bytes += products * static_cast<double>(weights->bytes);
  op.flops = 2.0 * products * static_cast<double>(plan.samples * model.info(node).multiply_adds);
  return op;
}

// The result has an entry for each call of the program's observer, and one for what follows them.
std::vector<OpTime> costs_of(const Model& model, const Plan& plan, Precision precision) {
  OpTime copies{"forward", "weights"};
  OpTime gradients{"backward", "weights"};
  for (const WeightPlaces& layer : plan.weights.layers) {
    const auto bytes = static_cast<double>(layer.filters.canonical_size() *
                                           (kFloatBytes + value_bytes(precision)));
    copies.bytes += bytes;
    gradients.bytes += layer.gradient ? bytes : 0;
  }
  std::vector<OpTime> ops;
  if (!plan.weights.layers.empty()) ops.push_back(copies);
  for (const KernelTask& task : plan.forward) ops.push_back(cost_of(model, plan, task, true));
  for (const KernelTask& task : plan.backward) ops.push_back(cost_of(model, plan, task, false));
  ops.push_back(gradients);
  return ops;
}

// The values are like a real run's, because a card draws less power on zeros and so runs faster.
void time_ops(const Model& model, const Device& device, Plan plan, std::vector<OpTime>& ops) {
  const auto on_device = [&](const auto& values) {
    Pages pages = device.allocate(std::ssize(std::as_bytes(std::span(values))));
    device.copy(std::as_bytes(std::span(values)), pages.as<std::byte>());
    device.finish();
    return pages;
  };
  std::vector<float> start(model.size);
  initialize(model, 0, start);
  const Index samples = plan.samples;
  const Pages state = on_device(start);
  const Pages targets = on_device(std::vector<Target>(samples, Target{0}));
  const Pages weights = on_device(std::vector<float>(samples, 1));
  const Pages ranks = on_device(std::vector<std::int32_t>(samples));
  const Pages target_row = on_device(std::vector<float>(model.classes()));
  const Pages sum = device.allocate(model.summed_size * kFloatBytes);
  const Pages arena = device.allocate(plan.arena_bytes);
  Program program(model, device, std::move(plan),
                  {arena.as<std::byte>(), state.as<float>(), sum.as<float>()});
  const SliceContext slice{.targets = targets.as<Target>().data(),
                           .label_ranks = ranks.as<std::int32_t>().data(),
                           .target_rows = target_row.as<float>().data(),
                           .target_values = model.classes()};
  // The first pass loads the kernels' code.
  for (int pass = 0; pass < 2; ++pass) {
    device.fill_with_noise(program.input(), ElementType::activation, {-1, 1}, 0, program.images());
    const std::vector<float> laps = device.time_laps([&](const Device::Lap& lap) {
      program.observer = [&](const char* /*pass*/, const FusedNode& /*node*/,
                             const float* /*output*/) { lap(); };
      program.run_forward(slice);
      if (!program.plan().backward.empty()) program.backward(weights.as<float>());
      lap();
    });
    for (std::size_t i = 0; i < ops.size(); ++i) ops[i].milliseconds = laps.at(i);
  }
}

std::string row_of(const OpTime& op) {
  const double share = op.milliseconds > 0 ? 100 * op.roofline / op.milliseconds : 0;
  return fmt::format("{:9.3f} {:9.3f} {:5.0f}% {:8.1f} {:9.1f}  {:8}  {}{}{}\n", op.milliseconds,
                     op.roofline, share, op.flops / 1e9, op.bytes / 1e6, op.pass, op.kernel,
                     op.layer.empty() ? "" : ": ", op.layer);
}

void add_to(OpTime& total, const OpTime& op) {
  total.flops += op.flops;
  total.bytes += op.bytes;
  total.milliseconds += op.milliseconds;
  total.roofline += op.roofline;
}

std::string table_of(const std::vector<OpTime>& ops) {
  constexpr const char* kHeader =
      "       ms  roofline  share    GFLOP        MB  pass      kernel\n";
  OpTime all{"both", "all"};
  std::map<std::pair<std::string, std::string>, OpTime> kinds;
  for (const OpTime& op : ops) {
    add_to(all, op);
    add_to(kinds.try_emplace({op.kernel, op.pass}, OpTime{op.pass, op.kernel}).first->second, op);
  }
  std::string text = kHeader + row_of(all);
  for (const auto& [kind, total] : kinds) text += row_of(total);
  text += std::string("\n") + kHeader;
  for (const OpTime& op : ops) text += row_of(op);
  return text;
}

}  // namespace

File open_op_times(const Path& path) try {
  return File::for_rewriting(path);
} catch (const Failure& failure) {
  throw BadInput("--op_times_file: {}", failure.what());
}

void write_op_times(File& file, const Workload& workload, const Device& device,
                    const Plans& plans) {
  const Model& model = workload.model;
  const Mode mode = workload.data.training ? Mode::training : Mode::inference;
  const Plan& tuned = std::prev(plans.upper_bound({mode, workload.config.batch_size}))->second;
  std::vector<OpTime> ops = costs_of(model, tuned, device.options().precision);
  double flops = 0;
  for (const OpTime& op : ops) flops += op.flops;
  const Peaks peaks = measure_peaks(device, tuned.arena_bytes, flops);
  for (OpTime& op : ops) {
    op.roofline =
        std::max(op.bytes / peaks.bytes_per_millisecond, op.flops / peaks.flops_per_millisecond);
  }
  time_ops(model, device, make_plan(model, device, tuned.samples, mode, tuned.graph, Ports::reused),
           ops);
  const std::string title = fmt::format(
      "{} at batch size {} on the {}.\nThe card copies {:.0f} GB/s and multiplies at {:.1f} "
      "TFLOP/s.\n",
      model.name, tuned.samples, device.description(), peaks.bytes_per_millisecond / 1e6,
      peaks.flops_per_millisecond / 1e9);
  file.write(title + table_of(ops));
}

}  // namespace trainerd::train
