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
  const Node& node = model.nodes[task.node];
  Operands io;
  for (const BufferId input : task.inputs) io.inputs.push_back(floats(input).data());
  for (const BufferId gradient : task.input_gradients) {
    io.input_gradients.push_back(floats(gradient).data());
  }
  io.output = floats(task.output).data();
  io.output_gradient = floats(task.output_gradient).data();
  io.second_output_gradient = floats(task.second_output_gradient).data();
  io.saved = std::as_writable_bytes(floats(task.saved)).data();
  io.workspace = std::as_writable_bytes(floats(task.workspace)).data();
  for (const Index tensor : node.parameters) {
    const Index offset = model.tensors[tensor].offset;
    io.parameters.push_back(memory.state.data() + offset);
    io.sums.push_back(offset < std::ssize(memory.sum) ? memory.sum.data() + offset : nullptr);
  }
  return io;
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

}  // namespace trainerd::inline models
