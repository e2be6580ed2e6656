#include "models/plan/program.h"

#include "base/error.h"

namespace trainerd::inline models {

Score Score::of(std::span<const Target> targets, std::span<const float> losses,
                std::span<const std::int32_t> label_ranks) {
  Score score;
  for (std::size_t n = 0; n < targets.size(); ++n) {
    if (targets[n].total() == 0) continue;
    score += {losses[n], label_ranks[n] < 1 ? 1.0 : 0.0, label_ranks[n] < 5 ? 1.0 : 0.0, 1};
  }
  return score;
}

Program::Program(const Model& model, const Backend& backend, Plan plan, const ProgramMemory& memory)
    : model_(model),
      backend_(backend),
      plan_(std::move(plan)),
      input_(model.shapes[plan_.inputs.empty() ? kImages : plan_.inputs[0].value].with_samples(
          plan_.samples)),
      arena_(memory.arena) {
  ensure(std::ssize(arena_) >= plan_.arena_bytes, "the arena holds the plan");
  if (const PlannedWeights& weights = plan_.weights; !weights.layers.empty()) {
    converter_ = backend.make_weight_converter(
        weights.layers,
        {memory.state.data(), memory.sum.data(), bytes(weights.copies), bytes(weights.gradients)},
        plan_.graph.weight_launches);
  }
  for (const KernelTask& task : plan_.forward) forward_.push_back(bind(task, memory));
  for (const KernelTask& task : plan_.backward) backward_.push_back(bind(task, memory));
}

std::span<float> Program::floats(BufferId buffer) const {
  if (buffer == kNoBuffer) return {};
  const Buffer& place = plan_.buffers[buffer];
  return {reinterpret_cast<float*>(arena_.data() + place.offset),
          static_cast<std::size_t>(place.bytes / kFloatBytes)};
}

Operands Program::bind(const KernelTask& task, const ProgramMemory& memory) const {
  Operands io;
  for (const BufferId input : task.inputs) io.inputs.push_back(floats(input).data());
  for (const BufferId moments : task.input_moments) {
    io.input_moments.push_back(floats(moments).data());
  }
  for (const BufferId gradient : task.input_gradients) {
    io.input_gradients.push_back(floats(gradient).data());
  }
  io.output = floats(task.output).data();
  io.output_moments = floats(task.output_moments).data();
  io.output_gradient = floats(task.output_gradient).data();
  io.second_output_gradient = floats(task.second_output_gradient).data();
  io.side_output = floats(task.side_output).data();
  io.side_gradient = floats(task.side_gradient).data();
  io.saved = bytes(task.saved);
  io.workspace = bytes(task.workspace);
  for (const Index tensor : plan_.graph.nodes[task.kernel].parameters) {
    const Index offset = model_.tensors[tensor].offset;
    io.parameters.push_back(memory.state.data() + offset);
    io.sums.push_back(offset < std::ssize(memory.sum) ? memory.sum.data() + offset : nullptr);
  }
  if (task.weights) {
    const WeightPlaces& places = plan_.weights.layers[*task.weights];
    io.working_weights = bytes(plan_.weights.copies) + places.copy;
    if (places.gradient)
      io.working_weight_gradient = bytes(plan_.weights.gradients) + *places.gradient;
  }
  return io;
}

void Program::import_images(const float* plain) const {
  if (!plan_.graph.has_plain_images()) return backend_.import_tensor(input_, plain, images());
  backend_.copy({plain, static_cast<std::size_t>(input_.size())}, floats(plan_.inputs[0].buffer));
}

void Program::forward(const SliceContext& slice, std::span<float> losses) {
  run_forward(slice);
  backend_.copy(floats(plan_.outputs[0].buffer), losses);
}

std::vector<float> Program::logits() const {
  const Shape shape{plan_.samples, model_.classes()};
  std::vector<float> plain(shape.size());
  backend_.export_tensor(shape, forward_.back().inputs[0], plain.data());
  return plain;
}

void Program::backward(std::span<const float> sample_weights, const BackwardHooks& hooks) {
  backend_.copy(sample_weights.first(plan_.samples), floats(plan_.outputs[0].gradient));
  run_backward(hooks);
}

void Program::run_forward(const SliceContext& slice) {
  slice_ = slice;
  if (converter_) {
    converter_->make_working_copies();
    if (observer) observer("weights", plan_.graph.nodes[0], nullptr);
  }
  for (std::size_t i = 0; i < forward_.size(); ++i) {
    const KernelTask& task = plan_.forward[i];
    plan_.kernels[task.kernel]->forward(forward_[i], slice_);
    if (observer) observer("forward", plan_.graph.nodes[task.kernel], forward_[i].output);
  }
}

void Program::run_backward(const BackwardHooks& hooks) {
  add_up(plan_.output_merges);
  // The gradients of these layers are still working copies.
  Range unconverted{std::ssize(plan_.weights.layers), std::ssize(plan_.weights.layers)};
  for (std::size_t i = 0; i < backward_.size(); ++i) {
    const KernelTask& task = plan_.backward[i];
    if (task.recomputes) {
      plan_.kernels[task.kernel]->recompute(backward_[i], slice_);
      if (observer) observer("recompute", plan_.graph.nodes[task.kernel], nullptr);
      continue;
    }
    backward_[i].factors = hooks.factor_rows(node_of(task));
    plan_.kernels[task.kernel]->backward(backward_[i], slice_);
    add_up(task.merges);
    if (observer) observer("backward", plan_.graph.nodes[task.kernel], nullptr);
    if (converter_) {
      unconverted.begin = task.weights.value_or(unconverted.begin);
      if (task.complete_from > hooks.awaited_offset() && i + 1 < backward_.size()) continue;
      converter_->make_gradients_canonical(unconverted);
      unconverted.end = unconverted.begin;
    }
    hooks.on_complete(task.complete_from);
  }
}

void Program::add_up(const std::vector<Merge>& merges) const {
  for (const Merge& merge : merges) backend_.add_tensor(floats(merge.from), floats(merge.into));
}

}  // namespace trainerd::inline models
