#include "models/program.h"

#include "base/error.h"

namespace trainerd {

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
      input_(model.input().with_samples(plan_.samples)),
      arena_(memory.arena) {
  ensure(std::ssize(arena_) >= plan_.arena_bytes, "the arena holds the plan");
  for (const Task& task : plan_.forward) forward_.push_back(bind(model, task, memory));
  for (const Task& task : plan_.backward) backward_.push_back(bind(model, task, memory));
}

std::span<float> Program::floats(BufferId buffer) const {
  if (buffer == kNoBuffer) return {};
  const Buffer& place = plan_.buffers[buffer];
  return {reinterpret_cast<float*>(arena_.data() + place.offset),
          static_cast<std::size_t>(place.bytes / kFloatBytes)};
}

Operands Program::bind(const Model& model, const Task& task, const ProgramMemory& memory) const {
  const auto within = [&](auto flat, std::optional<Index> tensor) -> decltype(flat.data()) {
    const bool present = tensor && model.tensors[*tensor].offset < std::ssize(flat);
    return present ? flat.data() + model.tensors[*tensor].offset : nullptr;
  };
  const Node& node = model.nodes[task.node];
  Operands at;
  for (const BufferId input : task.inputs) at.inputs.push_back(floats(input).data());
  for (const BufferId gradient : task.input_gradients) {
    at.input_gradients.push_back(floats(gradient).data());
  }
  at.output = floats(task.output).data();
  at.output_gradient = floats(task.output_gradient).data();
  at.second_output_gradient = floats(task.second_output_gradient).data();
  at.saved = std::as_writable_bytes(floats(task.saved)).data();
  at.workspace = std::as_writable_bytes(floats(task.workspace)).data();
  at.weight = within(memory.state, node.weight);
  at.bias = within(memory.state, node.bias);
  at.running_mean = within(memory.state, node.running_mean);
  at.running_variance = within(memory.state, node.running_variance);
  at.weight_gradient = within(memory.sum, node.weight);
  at.bias_gradient = within(memory.sum, node.bias);
  at.slice_mean = within(memory.sum, node.running_mean);
  at.slice_variance = within(memory.sum, node.running_variance);
  return at;
}

void Program::forward(const SliceContext& slice, std::span<float> losses) {
  slice_ = slice;
  for (std::size_t i = 0; i < forward_.size(); ++i) {
    plan_.kernels[plan_.forward[i].node]->forward(forward_[i], slice_);
    if (observer) observer("forward", model_.nodes[plan_.forward[i].node], forward_[i].output);
  }
  backend_.copy(floats(plan_.losses), losses);
}

void Program::backward(std::span<const float> sample_weights,
                       const std::function<void(Index)>& on_complete,
                       const std::function<FactorRows(const Node&)>& factor_rows) {
  backend_.copy(sample_weights.first(plan_.samples), floats(plan_.loss_gradient));
  for (std::size_t i = 0; i < backward_.size(); ++i) {
    const Task& task = plan_.backward[i];
    if (task.recomputes) {
      plan_.kernels[task.node]->recompute(backward_[i], slice_);
      if (observer) observer("recompute", model_.nodes[task.node], nullptr);
      continue;
    }
    backward_[i].factors = factor_rows ? factor_rows(model_.nodes[task.node]) : FactorRows();
    plan_.kernels[task.node]->backward(backward_[i], slice_);
    for (const Task::Merge& merge : task.merges) {
      backend_.add_tensor(floats(merge.from), floats(merge.into));
    }
    if (observer) observer("backward", model_.nodes[task.node], nullptr);
    on_complete(task.complete_from);
  }
}

}  // namespace trainerd
