#include "models/plan/plan.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"

namespace trainerd::inline models {
namespace {

// The planner walks the nodes forward and then backward. A buffer lives until its last use.
class Planner {
 public:
  Planner(const Model& model, const Backend& backend, Index samples, Mode mode)
      : model_(model),
        backend_(backend),
        training_(mode == Mode::training),
        element_types_(model.shapes.size(), ElementType::activation),
        values_(model.shapes.size(), kNoBuffer),
        gradients_(model.shapes.size(), kNoBuffer),
        second_gradients_(model.shapes.size(), kNoBuffer),
        takes_second_gradient_(model.shapes.size()),
        wants_gradient_(model.shapes.size()),
        recomputed_by_(model.shapes.size()) {
    plan_.samples = samples;
    const auto is_learned = [&](Index tensor) { return model.tensors[tensor].is_learned(); };
    const auto wants_gradient = [&](Value value) -> bool { return wants_gradient_[value]; };
    for (const Node& node : model.nodes) {
      element_types_[node.output] = model.info(node).element_type;
      wants_gradient_[node.output] =
          !node.is_frozen && (std::ranges::any_of(node.parameters, is_learned) ||
                              std::ranges::any_of(node.inputs, wants_gradient));
    }
  }

  Plan run() && {
    const Value loss = model_.outputs.at("loss");
    plan_.images = values_[kImages] = create_like(kImages);
    for (Index node = 0; node < std::ssize(model_.nodes); ++node, ++now_) plan_forward(node);
    plan_.losses = use(values_[loss]);
    if (training_) {
      choose_recomputed();
      plan_.loss_gradient = gradients_[loss] = create_like(loss);
      for (const Parameter& tensor : model_.tensors) {
        if (tensor.is_learned()) pending_ends_.insert(end_of(tensor));
      }
      for (Index node = std::ssize(model_.nodes) - 1; node >= 0; --node, ++now_) {
        if (wants_gradient_[model_.nodes[node].output]) plan_backward(node);
      }
    }
    plan_.arena_bytes = pack(plan_.buffers);
    return std::move(plan_);
  }

 private:
  static Index end_of(const Parameter& tensor) { return tensor.range().end; }
  Shape shape_of(Value value) const { return model_.shapes[value].with_samples(plan_.samples); }

  BufferId create(Index bytes) {
    plan_.buffers.push_back({bytes, now_, now_});
    return std::ssize(plan_.buffers) - 1;
  }
  BufferId create_like(Value value) {
    const Shape shape = shape_of(value);
    return create(element_types_[value] == ElementType::fp32 ? shape.size() * kFloatBytes
                                                             : backend_.tensor_bytes(shape));
  }
  BufferId use(BufferId buffer) {
    if (buffer != kNoBuffer) plan_.buffers[buffer].last_use = now_;
    return buffer;
  }

  // An input gradient that nothing reads, such as the images', is skipped where it is expensive.
  bool skips_input_gradient(const Node& node) const {
    return model_.info(node).may_skip_input_gradient && !wants_gradient_[node.inputs[0]];
  }

  void plan_forward(Index index) {
    const Node& node = model_.nodes[index];
    if (const auto reason = backend_.why_unsupported(node.op)) {
      throw BadInput("{}, layer {} ({}): {}", model_.name, node.output, node.name, *reason);
    }
    const bool trains = training_ && (!node.is_frozen || model_.info(node).trains_when_frozen);
    KernelSpec spec{node.op,    {}, shape_of(node.output), trains, !skips_input_gradient(node),
                    node.output};
    Task task{index};
    for (const Value input : node.inputs) {
      spec.inputs.push_back(shape_of(input));
      task.inputs.push_back(use(values_[input]));
    }
    const Needs needs = plan_.kernels.emplace_back(backend_.prepare(spec))->needs();
    task.output = values_[node.output] = create_like(node.output);
    takes_second_gradient_[node.output] = needs.adds_second_gradient;
    task.saved = create(needs.saved_bytes);
    task.workspace = create(needs.forward_workspace_bytes);
    plan_.forward.push_back(std::move(task));
  }

  // This is automatic activation checkpointing. A cheap layer's output is freed after the forward
  // pass if all of its inputs are kept anyway, or can be recomputed too.
  void choose_recomputed() {
    std::vector<bool> is_available(model_.shapes.size());
    for (Index index = 0; index < std::ssize(model_.nodes); ++index) {
      const Node& node = model_.nodes[index];
      const Needs needs = plan_.kernels[index]->needs();
      if (!wants_gradient_[node.output]) continue;
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (needs.backward_reads_inputs.contains(i)) is_available[node.inputs[i]] = true;
      }
      if (needs.backward_reads_output) is_available[node.output] = true;
    }
    for (Index index = 0; index < std::ssize(model_.nodes); ++index) {
      const Node& node = model_.nodes[index];
      if (!plan_.kernels[index]->needs().recomputes ||
          !std::ranges::all_of(node.inputs,
                               [&](Value input) { return bool{is_available[input]}; })) {
        continue;
      }
      is_available[node.output] = true;
      recomputed_by_[node.output] = index;
    }
  }

  // A value is recomputed at most once, when the backward pass first needs it.
  void restore(Value value) {
    const std::optional<Index> index = std::exchange(recomputed_by_[value], std::nullopt);
    if (!index) return;
    const Node& node = model_.nodes[*index];
    for (const Value input : node.inputs) restore(input);
    Task task{.node = *index, .saved = use(plan_.forward[*index].saved), .recomputes = true};
    for (const Value input : node.inputs) task.inputs.push_back(use(values_[input]));
    task.output = values_[value] = create_like(value);
    plan_.backward.push_back(std::move(task));
    ++now_;
  }

  void plan_backward(Index index) {
    const Node& node = model_.nodes[index];
    ensure(gradients_[node.output] != kNoBuffer, "every layer leads to the loss");
    const Needs needs = plan_.kernels[index]->needs();
    const Task& forward = plan_.forward[index];
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (needs.backward_reads_inputs.contains(i)) restore(node.inputs[i]);
    }
    if (needs.backward_reads_output) restore(node.output);
    Task task{index};
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const bool is_read = needs.backward_reads_inputs.contains(i);
      task.inputs.push_back(is_read ? use(values_[node.inputs[i]]) : kNoBuffer);
    }
    task.output = needs.backward_reads_output ? use(values_[node.output]) : kNoBuffer;
    task.saved = use(forward.saved);
    task.workspace = create(needs.backward_workspace_bytes);
    task.output_gradient = use(gradients_[node.output]);
    task.second_output_gradient = use(second_gradients_[node.output]);
    for (const Value input : node.inputs) {
      const BufferId gradient = skips_input_gradient(node) ? kNoBuffer : create_like(input);
      task.input_gradients.push_back(gradient);
      if (!wants_gradient_[input]) continue;
      if (gradients_[input] == kNoBuffer) {
        gradients_[input] = gradient;
      } else if (takes_second_gradient_[input] && second_gradients_[input] == kNoBuffer) {
        second_gradients_[input] = gradient;
      } else {
        task.merges.push_back({gradient, use(gradients_[input])});
      }
    }
    for (const Index tensor : node.parameters) pending_ends_.erase(end_of(model_.tensors[tensor]));
    task.complete_from = pending_ends_.empty() ? 0 : *pending_ends_.rbegin();
    plan_.backward.push_back(std::move(task));
  }

  const Model& model_;
  const Backend& backend_;
  bool training_;
  Plan plan_;
  Index now_ = 0;
  std::vector<ElementType> element_types_;
  std::vector<BufferId> values_;
  std::vector<BufferId> gradients_;
  std::vector<BufferId> second_gradients_;
  std::vector<bool> takes_second_gradient_;
  std::vector<bool> wants_gradient_;
  std::vector<std::optional<Index>> recomputed_by_;  // It is reset once the node has run.
  std::set<Index> pending_ends_;  // The tensors that still lack a gradient end at these offsets.
};

}  // namespace

Plan make_plan(const Model& model, const Backend& backend, Index samples, Mode mode) {
  return Planner(model, backend, samples, mode).run();
}

}  // namespace trainerd::inline models
