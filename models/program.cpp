#include "models/program.h"

#include "base/error.h"

namespace trainerd {

Program::Program(const Model& model, const Backend& backend, Plan plan, const ProgramMemory& memory)
    : backend_(backend),
      plan_(std::move(plan)),
      input_(model.input().with_samples(plan_.samples)),
      arena_(memory.arena),
      per_sample_(plan_.samples),
      label_ranks_(plan_.samples) {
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

Score Program::forward(const float* images, const SliceContext& slice) {
  slice_ = slice;
  slice_.label_ranks = label_ranks_.data();
  backend_.import_tensor(input_, images, floats(plan_.images).data());
  for (std::size_t i = 0; i < forward_.size(); ++i) {
    plan_.kernels[plan_.forward[i].node]->forward(forward_[i], slice_);
  }
  backend_.export_tensor({plan_.samples}, floats(plan_.losses).data(), per_sample_.data());
  Score score;
  for (Index n = 0; n < plan_.samples; ++n) {
    score += {per_sample_[n], label_ranks_[n] < 1 ? 1.0 : 0.0, label_ranks_[n] < 5 ? 1.0 : 0.0, 1};
  }
  return score;
}

void Program::backward(float sample_weight, const std::function<void(Index)>& on_complete) {
  std::fill(per_sample_.begin(), per_sample_.end(), sample_weight);
  backend_.import_tensor({plan_.samples}, per_sample_.data(), floats(plan_.loss_gradient).data());
  for (std::size_t i = 0; i < backward_.size(); ++i) {
    const Task& task = plan_.backward[i];
    plan_.kernels[task.node]->backward(backward_[i], slice_);
    for (const Task::Merge& merge : task.merges) {
      backend_.accumulate(floats(merge.from), floats(merge.into));
    }
    on_complete(task.complete_from);
  }
}

}  // namespace trainerd
