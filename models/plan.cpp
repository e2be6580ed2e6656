#include "models/plan.h"

#include <set>
#include <utility>

#include "base/error.h"

namespace trainerd {
namespace {

// Walks the nodes forward and then backward. A buffer lives from its creation to its last use.
class Planner {
 public:
  Planner(const Model& model, const Backend& backend, Index samples, Mode mode)
      : model_(model),
        backend_(backend),
        training_(mode == Mode::training),
        values_(model.shapes.size(), kNoBuffer),
        gradients_(model.shapes.size(), kNoBuffer),
        second_gradients_(model.shapes.size(), kNoBuffer),
        takes_second_gradient_(model.shapes.size()),
        wants_gradient_(model.shapes.size()),
        recomputed_by_(model.shapes.size()) {
    plan_.samples = samples;
    for (const Node& node : model.nodes) wants_gradient_[node.output] = !node.is_frozen;
  }

  Plan run() && {
    const Value loss = model_.nodes.back().output;
    plan_.images = values_[kImages] = create_like(kImages);
    for (Index node = 0; node < std::ssize(model_.nodes); ++node, ++now_) plan_forward(node);
    plan_.losses = use(values_[loss]);
    if (training_) {
      choose_recomputed();
      plan_.loss_gradient = gradients_[loss] = create_like(loss);
      for (const Tensor& tensor : model_.tensors) {
        if (tensor.is_learned()) awaited_.insert(end_of(tensor));
      }
      for (Index node = std::ssize(model_.nodes) - 1; node >= 0; --node, ++now_) {
        if (!model_.nodes[node].is_frozen) plan_backward(node);
      }
    }
    plan_.arena_bytes = pack(plan_.buffers);
    return std::move(plan_);
  }

 private:
  static Index end_of(const Tensor& tensor) { return tensor.range().end; }
  Shape shape_of(Value value) const { return model_.shapes[value].with_samples(plan_.samples); }

  BufferId create(Index bytes) {
    plan_.buffers.push_back({bytes, now_, now_});
    return std::ssize(plan_.buffers) - 1;
  }
  BufferId create_like(Value value) {
    const bool is_loss = value == model_.nodes.back().output;
    return create(is_loss ? plan_.samples * kFloatBytes : backend_.tensor_bytes(shape_of(value)));
  }
  BufferId use(BufferId buffer) {
    if (buffer != kNoBuffer) plan_.buffers[buffer].last_use = now_;
    return buffer;
  }

  // The layers that would pay much for a gradient that nobody wants can leave it out.
  bool skips_input_gradient(const Node& node) const {
    return !wants_gradient_[node.inputs[0]] &&
           (std::holds_alternative<Conv>(node.op) || std::holds_alternative<Dense>(node.op));
  }

  void plan_forward(Index index) {
    const Node& node = model_.nodes[index];
    if (const auto reason = backend_.why_unsupported(node.op)) {
      throw BadInput("{}, layer {} ({}): {}", model_.name, node.output, node.name, *reason);
    }
    // A frozen batch norm keeps its statistics, but dropout still drops.
    const bool trains = training_ && (!node.is_frozen || std::holds_alternative<Dropout>(node.op));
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

  // A cheap layer's output is dropped after the forward pass, if all that it is made from is kept
  // anyway or can be made again too.
  void choose_recomputed() {
    std::vector<bool> is_at_hand(model_.shapes.size());
    for (Index index = 0; index < std::ssize(model_.nodes); ++index) {
      const Node& node = model_.nodes[index];
      const Needs needs = plan_.kernels[index]->needs();
      if (node.is_frozen) continue;
      if (needs.backward_reads_input) is_at_hand[node.inputs[0]] = true;
      if (needs.backward_reads_output) is_at_hand[node.output] = true;
    }
    for (Index index = 0; index < std::ssize(model_.nodes); ++index) {
      const Node& node = model_.nodes[index];
      if (!plan_.kernels[index]->needs().recomputes ||
          !std::ranges::all_of(node.inputs, [&](Value input) { return bool{is_at_hand[input]}; })) {
        continue;
      }
      is_at_hand[node.output] = true;
      recomputed_by_[node.output] = index;
    }
  }

  // Each value is made again once at most, when it is first wanted.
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
    if (needs.backward_reads_input) restore(node.inputs[0]);
    if (needs.backward_reads_output) restore(node.output);
    Task task{index};
    task.inputs = {needs.backward_reads_input ? use(values_[node.inputs[0]]) : kNoBuffer};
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
    for (const auto& tensor : {node.weight, node.bias}) {
      if (tensor) awaited_.erase(end_of(model_.tensors[*tensor]));
    }
    task.complete_from = awaited_.empty() ? 0 : *awaited_.rbegin();
    plan_.backward.push_back(std::move(task));
  }

  const Model& model_;
  const Backend& backend_;
  bool training_;
  Plan plan_;
  Index now_ = 0;
  std::vector<BufferId> values_;
  std::vector<BufferId> gradients_;
  std::vector<BufferId> second_gradients_;
  std::vector<bool> takes_second_gradient_;
  std::vector<bool> wants_gradient_;
  std::vector<std::optional<Index>> recomputed_by_;  // The node, until it has done so.
  std::set<Index> awaited_;  // Where the tensors end whose gradients are still to come.
};

}  // namespace

Plan make_plan(const Model& model, const Backend& backend, Index samples, Mode mode) {
  return Planner(model, backend, samples, mode).run();
}

}  // namespace trainerd
