#include "models/import/translation.h"

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "models/import/ops.h"

namespace trainerd::importer {
namespace {

// Both limits count each pass through a loop.
constexpr Index kMaxCalls = 200'000;
constexpr Index kMaxConstantValues = 1 << 25;  // It counts all that nodes read and write.

// With one sample, a node that mixes the samples of a batch would go unnoticed.
constexpr Index kBatchIfOpen = 2;

// This error already says which node it is about.
struct NodeError : BadInput {
  using BadInput::BadInput;
};

OpFunction find_in(const OpTable& table, const std::string& op) {
  const auto found = table.find(op);
  return found == table.end() ? nullptr : found->second;
}

OpFunction function_for(const std::string& op, bool has_only_constants) {
  OpFunction function = has_only_constants ? find_in(constant_ops(), op) : nullptr;
  for (const OpTable* table : {&shape_ops(), &elementwise_ops(), &layer_ops()}) {
    if (function == nullptr) function = find_in(*table, op);
  }
  return function;
}

// This includes all that the nodes of its subgraphs read.
void list_inputs(const OnnxNode& node, std::vector<std::string>& names) {
  names.insert(names.end(), node.inputs.begin(), node.inputs.end());
  for (const auto& [name, attribute] : node.attributes) {
    if (!attribute.graph) continue;
    for (const OnnxNode& inner : attribute.graph->nodes) list_inputs(inner, names);
    names.insert(names.end(), attribute.graph->outputs.begin(), attribute.graph->outputs.end());
  }
}

void require_known(const OnnxNode& node) {
  if (function_for(node.op, true) == nullptr && !is_among(node.op, {"If", "Loop"})) {
    throw BadInput("{}: trainerd has no op {}. docs/onnx.md lists the ops that it has",
                   node.label(), printable(node.op));
  }
  for (const auto& [name, attribute] : node.attributes) {
    if (attribute.graph) std::ranges::for_each(attribute.graph->nodes, require_known);
  }
}

// The batch is the first axis, so the input has all the others.
Dims checked_input(Dims dims) {
  constexpr Index kMaxSide = 4096;
  if (dims.size() != 4 || (dims[1] != 1 && dims[1] != 3)) {
    throw BadInput(
        "its input must be [batch, channels, height, width] with 1 or 3 channels, not {}",
        text_of(dims));
  }
  if (std::min(dims[2], dims[3]) < 1 || std::max(dims[2], dims[3]) > kMaxSide) {
    throw BadInput(
        "its input must have a fixed height and width of up to {}. Export it with only the batch "
        "as a dynamic axis",
        kMaxSide);
  }
  if (dims[0] == 0) dims[0] = kBatchIfOpen;
  size_of(dims);
  return dims;
}

class Translator {
 public:
  Translator(const OnnxFile& file, ModuleState& state)
      : graph_(file.graph),
        state_(state),
        input_(checked_input(file.input_dims)),
        layers_({1, input_[1], input_[2], input_[3]}) {}

  Translation run() && {
    const std::vector<const OnnxNode*> nodes = needed_nodes();
    for (const OnnxNode* node : nodes) require_known(*node);
    View images = View::contiguous(LayerGraph::kImages, input_);
    images.axes[0] = factor(input_[0], Factor::kBatch);
    scopes_.push_back({{graph_.inputs[0], {images}}});
    for (const OnnxNode* node : nodes) run_node(*node);
    return finish();
  }

 private:
  using Scope = std::map<std::string, Call::Input>;

  // Exporters leave unused nodes behind, such as the mean of attention's weights.
  std::vector<const OnnxNode*> needed_nodes() {
    std::vector<const OnnxNode*> nodes;
    std::set<std::string> needed{graph_.outputs[0]};
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      std::size_t needed_outputs = 0;
      for (const std::string& name : node->outputs) needed_outputs += needed.erase(name);
      if (needed_outputs == 0 || state_.is_alias(*node)) continue;
      std::vector<std::string> inputs;
      list_inputs(*node, inputs);
      std::erase(inputs, "");
      for (const std::string& name : inputs) {
        needed.insert(name);
        if (node->op != "Shape") ++readers_[name];
      }
      nodes.push_back(&*node);
    }
    std::ranges::reverse(nodes);
    return nodes;
  }

  void run_node(const OnnxNode& node) try {
    count_call();
    layers_.begin(node);
    Call& call = calls_.emplace_back(Call{node, layers_, state_, findings_, input_[0]});
    for (std::size_t slot = 0; slot < node.inputs.size(); ++slot) {
      call.inputs.push_back(input_of(node, slot));
      count_values(call.inputs.back().value);
    }
    if (node.outputs.empty()) return;
    std::vector<Operand> outputs = outputs_of(call);
    outputs.resize(node.outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      count_values(outputs[i]);
      scopes_.back()[node.outputs[i]] = {outputs[i], &call, readers_[node.outputs[i]] > 1};
    }
  } catch (const NodeError&) {
    throw;
  } catch (const BadInput& error) {
    throw NodeError("{}: {}", node.label(), error.what());
  }

  std::vector<Operand> outputs_of(const Call& call) {
    if (call.node.op == "If")
      return run_graph(call.node.graph(call.scalar(0) != 0 ? "then_branch" : "else_branch"), {});
    if (call.node.op == "Loop") return run_loop(call);
    const bool has_only_constants = std::ranges::all_of(call.inputs, [](const Call::Input& input) {
      return std::holds_alternative<Constant>(input.value) ||
             std::holds_alternative<std::monostate>(input.value);
    });
    const OpFunction function = function_for(call.node.op, has_only_constants);
    if (function == nullptr) throw BadInput("trainerd has this op only for constants and shapes");
    const Operand result = function(call);
    if (call.node.op != "Split") return {result};
    std::vector<Operand> outputs;
    for (const Tensor& part : std::get<Sequence>(result)) outputs.push_back(operand_of(part));
    return outputs;
  }

  std::vector<Operand> run_graph(const OnnxGraph& graph, const std::vector<Operand>& inputs) {
    if (inputs.size() != graph.inputs.size())
      throw BadInput("its graph takes {} inputs, not {}", graph.inputs.size(), inputs.size());
    count_call();
    Scope& scope = scopes_.emplace_back();
    const auto define = [&](const std::string& name, const Operand& value) {
      count_values(value);
      scope[name] = {value};
    };
    for (const auto& [name, tensor] : graph.initializers) define(name, Constant(*tensor));
    for (std::size_t i = 0; i < inputs.size(); ++i) define(graph.inputs[i], inputs[i]);
    for (const OnnxNode& node : graph.nodes) run_node(node);
    std::vector<Operand> outputs;
    for (const std::string& name : graph.outputs) {
      outputs.push_back(computed(name).value);
      count_values(outputs.back());
    }
    scopes_.pop_back();
    return outputs;
  }

  // The dynamo exporter computes the indices of `as_strided` in a loop.
  std::vector<Operand> run_loop(const Call& call) {
    const Index passes = call.has(0) ? to_index(call.scalar(0)) : kMaxCalls;
    std::vector<Operand> carried{call.has(1) ? call.operand(1)
                                             : Constant::filled({}, 1, Constant::Kind::boolean)};
    for (std::size_t slot = 2; slot < call.inputs.size(); ++slot)
      carried.push_back(call.operand(slot));
    for (Index pass = 0; pass < passes; ++pass) {
      const auto* goes_on = std::get_if<Constant>(carried.data());
      if (goes_on == nullptr || goes_on->size() != 1)
        throw BadInput("trainerd needs its condition to be a constant");
      if (goes_on->values()[0] == 0) break;
      carried.insert(carried.begin(), Constant::list({pass}).reshaped({}));
      const std::vector<Operand> next = run_graph(call.node.graph("body"), carried);
      if (next.size() + 1 != carried.size()) throw BadInput("trainerd has no scan outputs");
      carried = next;
    }
    return {carried.begin() + 1, carried.end()};
  }

  const Call::Input* find_computed(const std::string& name) const {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return &found->second;
    }
    return nullptr;
  }

  const Call::Input& computed(const std::string& name) const {
    const Call::Input* found = find_computed(name);
    if (found == nullptr) throw BadInput("no earlier node gives '{}'", printable(name));
    if (std::holds_alternative<std::monostate>(found->value)) {
      throw BadInput("trainerd does not compute '{}', which is a further output of {}",
                     printable(name), found->source == nullptr ? "" : found->source->node.label());
    }
    return *found;
  }

  // A node's output hides an initializer of the same name, which the dynamo exporter can produce.
  Call::Input input_of(const OnnxNode& node, std::size_t slot) {
    const std::string& name = node.inputs[slot];
    if (name.empty()) return {};
    if (find_computed(name) != nullptr || !state_.initializers().contains(name)) {
      Call::Input input = computed(name);
      input.has_other_readers |= scopes_.size() > 1;  // A loop reads it in every pass.
      return input;
    }
    StateTensor tensor = state_.identify(node, slot);
    if (tensor.is_learned()) return {learned(std::move(tensor), node)};
    Constant constant(*tensor.values);
    if (tensor.role == StateTensor::Role::buffer) constant.buffer_name = tensor.name;
    return {constant};
  }

  // Uses of one name share a tensor only if the module shared it. Where an exporter may have merged
  // equal tensors, each use gets a parameter of its own, unless the uses are parts of it.
  View learned(StateTensor tensor, const OnnxNode& reader) {
    const bool is_shared = tensor.naming == StateTensor::Naming::exact ||
                           is_among(reader.op, {"Slice", "Gather", "Shape"});
    const std::pair key(tensor.name, tensor.values.get());
    if (is_shared && shared_.contains(key)) return shared_.at(key);
    const bool was_folded = tensor.is_folded && tensor.naming == StateTensor::Naming::guessed &&
                            !is_among(reader.op, {"Conv", "Gemm"});
    View view = was_folded ? unfolded(std::move(tensor), reader) : layers_.add_tensor(tensor);
    if (is_shared) shared_.emplace(key, view);
    return view;
  }

  // An exporter that folds constants expands a class token to the batch, and reshapes a layer scale
  // to [1, channels, 1, 1].
  View unfolded(StateTensor tensor, const OnnxNode& reader) {
    const Dims dims = tensor.dims;
    const Index axis = dims.size() == 3 && dims[0] == 1 ? 1 : 0;
    if (dims.size() > 2 && input_[0] > 1 && dims[axis] == input_[0]) {
      const Constant all(*tensor.values);
      count_values(all);
      Dims once = dims;
      once[axis] = 1;
      if (all.strided(once, strides_of(dims)).expanded(dims).values() == all.values()) {
        tensor.dims = once;
        tensor.order = {{size_of(once), 1}};
      }
    }
    const View view = layers_.add_tensor(std::move(tensor));
    Dims& saved = layers_.tensor_in(view.layer)->dims;
    if (reader.op == "Mul" && saved.size() == 4 && saved[1] == size_of(saved)) saved = {saved[1]};
    return view.expanded(dims);
  }

  void count_call() {
    if (++calls_made_ > kMaxCalls)
      throw BadInput("the graph runs more than {} nodes, with those of its loops", kMaxCalls);
  }

  void count_values(const Operand& operand) {
    constexpr Index kOverhead = 32;  // An operand takes about the memory of this many values.
    constant_values_ += kOverhead;
    if (const auto* constant = std::get_if<Constant>(&operand))
      constant_values_ += constant->size();
    if (const auto* parts = std::get_if<Sequence>(&operand)) {
      for (const Tensor& part : *parts) count_values(operand_of(part));
    }
    if (constant_values_ > kMaxConstantValues)
      throw BadInput("the graph's nodes read and write more than 2^25 constant values");
  }

  Translation finish() {
    const auto* output = std::get_if<View>(&computed(graph_.outputs[0]).value);
    if (output == nullptr || !layers_[output->layer].reads_images)
      throw BadInput("its output is not a tensor that depends on the images");
    View logits = *output;
    Dims dims = logits.dims();
    if (dims.size() == 1) dims.insert(dims.begin(), 1);
    if (dims.empty() || dims[0] != input_[0] || size_of(dims) != dims[0] * dims[1] ||
        (input_[0] > 1 && !has_batch(logits.axes[0]))) {
      throw BadInput("its output must be [batch, classes], not {}", text_of(logits.dims()));
    }
    // The loss takes the softmax itself.
    const Layer& last = layers_[logits.layer];
    const bool has_softmax = last.only_within != nullptr && last.node->op.ends_with("Softmax");
    if (has_softmax) logits.layer = last.inputs[0];
    const Factors classes = logits.flat({input_[0] > 1 ? 1 : 0, logits.rank()});
    const LayerId layer = layers_.arrange(logits.layer, classes, {1, dims[1]});
    return {std::move(layers_), layer, findings_, has_softmax};
  }

  const OnnxGraph& graph_;
  ModuleState& state_;
  Dims input_;
  LayerGraph layers_;
  Findings findings_;
  std::map<std::string, Index> readers_;
  std::deque<Scope> scopes_;  // Each running subgraph has one.
  std::deque<Call> calls_;
  std::map<std::pair<std::string, const OnnxTensor*>, View> shared_;
  Index calls_made_ = 0;
  Index constant_values_ = 0;
};

}  // namespace

Translation translate(const OnnxFile& file, ModuleState& state) {
  return Translator(file, state).run();
}

}  // namespace trainerd::importer
