#include "models/plan/plan.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "models/plan/patterns.h"

namespace trainerd::inline models {
namespace {

// The planner walks the nodes forward and then backward. A buffer lives until its last use.
class Planner {
 public:
  Planner(const Model& model, const Backend& backend, Index samples, Mode mode, Subgraph graph)
      : model_(model),
        backend_(backend),
        training_(mode == Mode::training),
        specs_(model, samples, mode),
        values_(model.shapes.size()) {
    plan_.samples = samples;
    plan_.graph = std::move(graph);
    for (const Node& node : model.nodes) values_[node.output].type = model.info(node).element_type;
    if (plan_.graph.has_plain_images()) values_[kImages].type = ElementType::fp32;
  }

  Plan run(Ports ports) && {
    for (const Value input : plan_.graph.inputs) {
      plan_.inputs.push_back({input, values_[input].buffer = create_like(input)});
    }
    plan_.weights.copies = create(0);
    for (Index index = 0; index < std::ssize(nodes()); ++index, ++now_) plan_forward(index);
    use(plan_.weights.copies);
    for (const Value output : plan_.graph.outputs) {
      plan_.outputs.push_back(
          {output, use(values_[output].buffer), kNoBuffer, values_[output].moments});
    }
    if (training_) plan_backward_pass();
    if (ports == Ports::kept) keep_ports();
    plan_.arena_bytes = pack(plan_.buffers);
    return std::move(plan_);
  }

 private:
  struct ValueState {
    ElementType type = ElementType::activation;
    BufferId buffer = kNoBuffer;
    BufferId moments = kNoBuffer;
    BufferId gradient = kNoBuffer;
    BufferId second_gradient = kNoBuffer;
    bool takes_second_gradient = false;
    std::optional<Index> recomputed_by{};  // It is reset once that kernel has run.
  };

  static Index end_of(const Parameter& tensor) { return tensor.range().end; }
  const std::vector<FusedNode>& nodes() const { return plan_.graph.nodes; }

  BufferId create(Index bytes) {
    plan_.buffers.push_back({bytes, now_, now_});
    return std::ssize(plan_.buffers) - 1;
  }
  BufferId create_like(Value value) {
    const Shape shape = specs_.shape_of(value);
    return create(values_[value].type == ElementType::fp32 ? shape.size() * kFloatBytes
                                                           : backend_.tensor_bytes(shape));
  }
  BufferId use(BufferId buffer) {
    if (buffer != kNoBuffer) plan_.buffers[buffer].last_use = now_;
    return buffer;
  }
  // This lengthens a buffer, and returns the offset of its new part.
  Index append(BufferId buffer, Index bytes) {
    Index& total = plan_.buffers[buffer].bytes;
    return std::exchange(total, total + round_up(bytes, kAlignmentBytes));
  }

  void plan_forward(Index index) {
    const FusedNode& fused = nodes()[index];
    const Node& node = model_.nodes[fused.node];
    if (const auto reason = backend_.why_unsupported(node.op)) {
      throw BadInput("{}, layer {} ({}): {}", model_.name, node.output, node.name, *reason);
    }
    KernelTask task{index};
    for (const Value input : fused.inputs) {
      task.inputs.push_back(use(values_[input].buffer));
      task.input_moments.push_back(use(values_[input].moments));
    }
    const Needs needs = plan_.kernels.emplace_back(backend_.prepare(specs_.of(fused)))->needs();
    ValueState& output = values_[fused.output];
    task.output = output.buffer = create_like(fused.output);
    output.takes_second_gradient = needs.adds_second_gradient;
    if (needs.moments_bytes > 0) task.output_moments = output.moments = create(needs.moments_bytes);
    if (const auto side = fused.side_output) {
      task.side_output = values_[*side].buffer = create_like(*side);
    }
    if (needs.weights) {
      task.weights = std::ssize(plan_.weights.layers);
      plan_.weights.layers.push_back({needs.weights->filters,
                                      model_.tensors[fused.parameters[0]].offset,
                                      append(plan_.weights.copies, needs.weights->bytes)});
    }
    task.saved = create(needs.saved_bytes);
    task.workspace = create(needs.forward_workspace_bytes);
    plan_.forward.push_back(std::move(task));
  }

  void plan_backward_pass() {
    choose_recomputed();
    for (Port& output : plan_.outputs) {
      if (!specs_.has_gradient(output.value)) continue;
      output.gradient = create_like(output.value);
      add_gradient(output.value, output.gradient, plan_.output_merges);
    }
    for (const Parameter& tensor : model_.tensors) {
      if (tensor.is_learned()) pending_ends_.insert(end_of(tensor));
    }
    plan_.weights.gradients = create(0);
    for (Index index = std::ssize(nodes()) - 1; index >= 0; --index, ++now_) {
      if (specs_.has_gradient(nodes()[index].output)) plan_backward(index);
    }
    use(plan_.weights.copies);
    use(plan_.weights.gradients);
    for (Port& input : plan_.inputs) input.gradient = values_[input.value].gradient;
  }

  // This is automatic activation checkpointing. A cheap layer's output is freed after the forward
  // pass if all of its inputs are kept anyway, or can be recomputed too.
  void choose_recomputed() {
    std::vector<bool> is_available(model_.shapes.size());
    for (Index index = 0; index < std::ssize(nodes()); ++index) {
      const FusedNode& node = nodes()[index];
      const Needs needs = plan_.kernels[index]->needs();
      if (!specs_.has_gradient(node.output)) continue;
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (needs.backward_reads_inputs.contains(i)) is_available[node.inputs[i]] = true;
      }
      if (needs.backward_reads_output) is_available[node.output] = true;
    }
    for (Index index = 0; index < std::ssize(nodes()); ++index) {
      const FusedNode& node = nodes()[index];
      if (!plan_.kernels[index]->needs().recomputes ||
          !std::ranges::all_of(node.inputs,
                               [&](Value input) { return bool{is_available[input]}; })) {
        continue;
      }
      is_available[node.output] = true;
      values_[node.output].recomputed_by = index;
    }
  }

  // A value is recomputed at most once, when the backward pass first needs it.
  void restore(Value value) {
    const std::optional<Index> index = std::exchange(values_[value].recomputed_by, std::nullopt);
    if (!index) return;
    const FusedNode& node = nodes()[*index];
    for (const Value input : node.inputs) restore(input);
    KernelTask task{
        .kernel = *index, .saved = use(plan_.forward[*index].saved), .recomputes = true};
    for (const Value input : node.inputs) task.inputs.push_back(use(values_[input].buffer));
    task.output = values_[value].buffer = create_like(value);
    plan_.backward.push_back(std::move(task));
    ++now_;
  }

  void plan_backward(Index index) {
    const FusedNode& node = nodes()[index];
    const ValueState& output = values_[node.output];
    ensure(output.gradient != kNoBuffer, "every layer leads to the loss");
    const Needs needs = plan_.kernels[index]->needs();
    const KernelTask& forward = plan_.forward[index];
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (needs.backward_reads_inputs.contains(i)) restore(node.inputs[i]);
    }
    if (needs.backward_reads_output) restore(node.output);
    KernelTask task{
        .kernel = index, .side_output = use(forward.side_output), .weights = forward.weights};
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const bool is_read = needs.backward_reads_inputs.contains(i);
      task.inputs.push_back(is_read ? use(values_[node.inputs[i]].buffer) : kNoBuffer);
    }
    task.output = needs.backward_reads_output ? use(output.buffer) : kNoBuffer;
    if (task.weights && needs.weights && needs.weights->has_gradient) {
      plan_.weights.layers[*task.weights].gradient =
          append(plan_.weights.gradients, needs.weights->bytes);
    }
    task.saved = use(forward.saved);
    task.workspace = create(needs.backward_workspace_bytes);
    task.output_gradient = use(output.gradient);
    task.second_output_gradient = use(output.second_gradient);
    if (node.side_output) task.side_gradient = use(values_[*node.side_output].gradient);
    const bool writes_gradients = specs_.of(node).input_gradient;
    for (const Value input : node.inputs) {
      const BufferId gradient = writes_gradients ? create_like(input) : kNoBuffer;
      task.input_gradients.push_back(gradient);
      if (specs_.has_gradient(input)) add_gradient(input, gradient, task.merges);
    }
    for (const Index tensor : node.parameters) pending_ends_.erase(end_of(model_.tensors[tensor]));
    task.complete_from = pending_ends_.empty() ? 0 : *pending_ends_.rbegin();
    plan_.backward.push_back(std::move(task));
  }

  void add_gradient(Value value, BufferId gradient, std::vector<Merge>& merges) {
    ValueState& state = values_[value];
    if (state.gradient == kNoBuffer) {
      state.gradient = gradient;
    } else if (state.takes_second_gradient && state.second_gradient == kNoBuffer) {
      state.second_gradient = gradient;
    } else {
      merges.push_back({gradient, use(state.gradient)});
    }
  }

  void keep_ports() {
    for (const std::vector<Port>* ports : {&plan_.inputs, &plan_.outputs}) {
      for (const Port& port : *ports) {
        for (const BufferId buffer : {port.buffer, port.gradient, port.moments}) {
          if (use(buffer) != kNoBuffer) plan_.buffers[buffer].first_use = 0;
        }
      }
    }
  }

  const Model& model_;
  const Backend& backend_;
  bool training_;
  KernelSpecs specs_;
  Plan plan_;
  Index now_ = 0;
  std::vector<ValueState> values_;
  std::set<Index> pending_ends_;  // The tensors that still lack a gradient end at these offsets.
};

}  // namespace

std::string Plan::tune() const {
  std::string choices;
  for (const std::unique_ptr<Kernel>& kernel : kernels) choices += kernel->tune();
  return choices;
}

Plan make_plan(const Model& model, const Backend& backend, Index samples, Mode mode, Value input) {
  Subgraph graph = Subgraph::after(model, input);
  if (model.is_fused)
    graph = with_fixed_forms(model, backend, {model, samples, mode}, std::move(graph));
  return make_plan(model, backend, samples, mode, std::move(graph), Ports::reused);
}

Plan make_plan(const Model& model, const Backend& backend, Index samples, Mode mode, Subgraph graph,
               Ports ports) {
  return Planner(model, backend, samples, mode, std::move(graph)).run(ports);
}

}  // namespace trainerd::inline models
