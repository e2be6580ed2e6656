#include "models/import/module_state.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/text.h"

namespace trainerd::importer {
namespace {

using Naming = StateTensor::Naming;
using Role = StateTensor::Role;

bool is_digit(unsigned char c) { return std::isdigit(c) != 0; }

std::string in_module(const std::string& module, std::string_view name) {
  return module.empty() ? std::string(name) : module + "." + std::string(name);
}

// Returns what PyTorch calls the tensor in this slot of a layer, or "" if the node is no layer.
std::string_view name_of_slot(const OnnxNode& node, std::size_t slot) {
  constexpr std::array kNames{"", "weight", "bias", "running_mean", "running_var"};
  const bool is_layer =
      is_among(node.op, {"Conv", "Gemm", "MatMul", "BatchNormalization", "LayerNormalization"});
  return is_layer && slot < kNames.size() ? kNames[slot] : "";
}

// Returns the path of the innermost module around a node.
std::string module_around(const OnnxNode& node) {
  constexpr std::size_t kMaxLength = 4096;  // The search through the outer modules stays quick.
  if (std::max(node.module_scopes.size(), node.name.size()) > kMaxLength) return "";
  if (!node.module_scopes.empty()) {
    // The text looks like "['', 'blocks', 'blocks.0', 'linear']", and ends with the call's name.
    const std::vector<std::string> parts = split(node.module_scopes, '\'');
    return parts.size() < 5 ? "" : parts[parts.size() - 4];
  }
  // TorchScript's names look like "/blocks/blocks.0/attn/MatMul", where a list repeats its name.
  const std::vector<std::string> parts = split(node.name, '/');
  std::string path;
  for (std::size_t i = 1; i + 1 < parts.size(); ++i) {
    if (!parts[i + 1].starts_with(parts[i] + ".")) path = in_module(path, parts[i]);
  }
  return path;
}

// Returns the name of the bias for the weight in `name`, and the reverse.
std::optional<std::string> with_ending(const std::string& name, std::string_view from,
                                       std::string_view to) {
  if (!name.ends_with(from)) return std::nullopt;
  return name.substr(0, name.size() - from.size()) + std::string(to);
}

// Tensors that start out equal are mostly those of a layer's copies, whose names differ only in a
// number, or the zeros of attention layers anywhere.
std::string pattern_of(std::string name) {
  if (name.ends_with("in_proj_bias")) return "in_proj_bias";
  std::erase_if(name, is_digit);
  return name;
}

std::optional<std::string> claim(std::vector<std::string>& names) {
  if (names.empty()) return std::nullopt;
  std::string name = names.back();
  names.pop_back();
  return name;
}

}  // namespace

std::string module_of(const std::string& name) {
  const std::size_t dot = name.rfind('.');
  return name.substr(0, dot == std::string::npos ? 0 : dot);
}

ModuleState::ModuleState(const OnnxFile& file)
    : file_(file), initializers_(file.graph.initializers) {
  read_signature();
  for (const OnnxNode& node : file.graph.nodes) {
    if (is_alias(node)) initializers_[node.outputs[0]] = initializers_.at(node.inputs[0]);
    for (const std::string& name : arguments_of(node)) entries_.at(name).is_lost = false;
    if (node.op != "Add" || node.inputs.size() != 2) continue;
    for (const std::size_t slot : {0, 1}) {
      if (initializers_.contains(node.inputs[slot]))
        added_to_[node.inputs[1 - slot]] = node.inputs[slot];
    }
  }
  for (auto* lists : {&lost_by_module_, &lost_by_pattern_}) {
    for (auto& [key, names] : *lists) {
      std::erase_if(names, [&](const std::string& name) { return !entries_.at(name).is_lost; });
      std::ranges::reverse(names);
    }
  }
}

// A line of the signature looks like "b_mean: BUFFER target='mean' persistent=True".
void ModuleState::read_signature() {
  for (const std::string& line : split(file_.signature, '\n')) {
    if (line == "# outputs") break;
    const std::vector<std::string> parts = split(line, '\'');
    if (parts.size() < 2) continue;
    const std::string& name = parts[1];
    const Role role = parts[0].ends_with(": PARAMETER target=") ? Role::parameter
                      : line.ends_with("persistent=True")       ? Role::buffer
                                                                : Role::constant;
    placeholders_[line.substr(0, line.find(':'))] = name;
    entries_[name] = {role, !initializers_.contains(name)};
    if (role != Role::parameter) continue;
    lost_by_module_[module_of(name)].push_back(name);
    lost_by_pattern_[pattern_of(name)].push_back(name);
  }
}

bool ModuleState::is_alias(const OnnxNode& node) const {
  return file_.is_from_pytorch && file_.signature.empty() && node.op == "Identity" &&
         node.inputs.size() == 1 && node.outputs.size() == 1 &&
         file_.graph.initializers.contains(node.inputs[0]) && !node.outputs[0].starts_with('/');
}

// The call looks like "%linear : ... (args = (%x, %p_fc_weight, %p_fc_bias), kwargs = {})".
std::vector<std::string> ModuleState::arguments_of(const OnnxNode& node) const {
  std::vector<std::string> names;
  for (const std::string& part : split(node.fx_call, '%')) {
    const auto found = placeholders_.find(part.substr(0, part.find_first_of(",)] ")));
    if (found != placeholders_.end()) names.push_back(found->second);
  }
  return names;
}

bool ModuleState::is_generated(const std::string& name) const {
  if (!file_.signature.empty()) return !entries_.contains(name);
  return name.find("::") != std::string::npos || name.starts_with("_v_") ||
         std::ranges::all_of(name, is_digit);
}

StateTensor ModuleState::identify(const OnnxNode& node, std::size_t slot) {
  const std::string& name = node.inputs[slot];
  const SharedTensor& values = initializers_.at(name);
  StateTensor tensor{name, values->dims, values};
  tensor.is_folded = is_generated(name);
  if (!values->is_float() || size_of(tensor.dims) == 0) {
    tensor.role = Role::constant;
    if (file_.is_from_pytorch && !tensor.is_folded) used_names_.insert(name);
  } else if (file_.signature.empty()) {
    identify_by_name(tensor, node, slot);
  } else {
    identify_by_signature(tensor, node, slot);
  }
  return tensor;
}

void ModuleState::identify_by_signature(StateTensor& tensor, const OnnxNode& node,
                                        std::size_t slot) {
  const std::vector<std::string> arguments = arguments_of(node);
  const std::string_view kind = node.op == "Add" ? "bias" : name_of_slot(node, slot);
  const auto is_of_kind = [&](const std::string& name) {
    return !kind.empty() && name.ends_with(kind);
  };
  const auto call_it = [&](const std::string& name, Naming naming) {
    tensor.name = name;
    tensor.naming = naming;
    used_names_.insert(name);
    tensor.role = entries_.contains(name) ? entries_.at(name).role : Role::parameter;
  };
  const bool is_argument = std::ranges::count(arguments, tensor.name) > 0;
  if (is_argument && is_of_kind(tensor.name)) return call_it(tensor.name, Naming::exact);
  // Only a layer's own weights can be a single number that has lost its name.
  if (tensor.is_folded && size_of(tensor.dims) == 1 && name_of_slot(node, slot).empty()) {
    tensor.role = Role::constant;
    return;
  }
  if (const auto found = std::ranges::find_if(arguments, is_of_kind); found != arguments.end())
    return call_it(*found, Naming::exact);
  if (is_argument) return call_it(tensor.name, Naming::exact);
  if (arguments.size() == 1 && (!tensor.is_folded || node.op == "MatMul"))
    return call_it(arguments[0], Naming::exact);

  // A node that the optimizer has rewritten has no record of its call.
  const bool is_layer = is_among(node.op, {"Conv", "Gemm"});
  if (is_layer && slot == 2) {
    const auto& [weight, naming] = rewritten_weight_;
    const std::string bias = with_ending(weight, "weight", "bias").value_or(tensor.name);
    return call_it(bias, entries_.contains(bias) ? naming : Naming::guessed);
  }
  if (!tensor.is_folded || (is_layer && slot == 1)) {
    // Equal tensors all have the name of the first.
    const auto copy = used_names_.contains(tensor.name)
                          ? claim(lost_by_pattern_[pattern_of(tensor.name)])
                          : std::nullopt;
    call_it(copy.value_or(tensor.name),
            copy || tensor.is_folded ? Naming::guessed : Naming::merged);
    rewritten_weight_ = {tensor.name, tensor.naming};
    return;
  }
  if (const auto lost = claim_lost_parameter(node)) return call_it(*lost, Naming::guessed);
  tensor.role = Role::constant;
}

// A tensor that the optimizer has computed from a parameter, such as a class token that it expanded
// to the batch, belongs to a module around its reader.
std::optional<std::string> ModuleState::claim_lost_parameter(const OnnxNode& node) {
  if (!is_among(node.op, {"Add", "Sub", "Mul", "Concat", "MatMul"})) return std::nullopt;
  for (std::string module = module_around(node);; module = module_of(module)) {
    if (auto name = claim(lost_by_module_[module])) return name;
    if (module.empty()) return std::nullopt;
  }
}

void ModuleState::identify_by_name(StateTensor& tensor, const OnnxNode& node, std::size_t slot) {
  const std::string_view kind = name_of_slot(node, slot);
  const bool is_from_module = file_.is_from_pytorch && !tensor.is_folded;
  tensor.role =
      is_from_module || !kind.empty() || size_of(tensor.dims) > 1 ? Role::unmarked : Role::constant;
  tensor.naming = is_from_module ? Naming::exact : Naming::merged;
  if (is_from_module) used_names_.insert(tensor.name);
  if (!tensor.is_folded) return;
  if (const auto weight = weight_beside_bias(node)) {
    tensor.name = *weight;
    return;
  }
  const std::string module = module_around(node);
  tensor.naming = Naming::guessed;
  if (!module.empty() && !kind.empty()) tensor.name = in_module(module, kind);
}

// nn.Linear on tokens is a MatMul and an Add, and the bias in the Add keeps its name.
std::optional<std::string> ModuleState::weight_beside_bias(const OnnxNode& product) const {
  if (product.op != "MatMul" || product.outputs.empty()) return std::nullopt;
  const auto bias = added_to_.find(product.outputs[0]);
  return bias == added_to_.end() ? std::nullopt : with_ending(bias->second, "bias", "weight");
}

std::optional<std::string> ModuleState::removed_bias_of(const std::string& weight) const {
  const std::optional<std::string> bias = with_ending(weight, "weight", "bias");
  const auto found = bias ? entries_.find(*bias) : entries_.end();
  const bool is_removed =
      found != entries_.end() && found->second.is_lost && found->second.role == Role::parameter;
  return is_removed ? bias : std::nullopt;
}

bool ModuleState::has_folded_batch_norms() const {
  const auto is_lost_mean = [](const auto& entry) {
    return entry.second.is_lost && entry.first.ends_with(".running_mean");
  };
  const auto is_folded_conv = [&](const OnnxNode& node) {
    return node.op == "Conv" && node.inputs.size() == 3 && initializers_.contains(node.inputs[1]) &&
           is_generated(node.inputs[1]);
  };
  if (!file_.signature.empty()) return std::ranges::any_of(entries_, is_lost_mean);
  return std::ranges::any_of(file_.graph.nodes, is_folded_conv);
}

std::vector<std::string> ModuleState::missing_from(const std::set<std::string>& saved) const {
  std::set<std::string> all;
  if (file_.signature.empty()) all = used_names_;
  for (const auto& [name, entry] : entries_) {
    if (entry.role != Role::constant && !name.ends_with("num_batches_tracked")) all.insert(name);
  }
  std::erase_if(all, [&](const std::string& name) { return saved.contains(name); });
  return {all.begin(), all.end()};
}

std::optional<StateTensor> ModuleState::buffer_named(const std::string& name) const {
  const auto found = initializers_.find(name);
  if (found == initializers_.end() || !found->second->is_float() ||
      size_of(found->second->dims) == 0 ||
      (entries_.contains(name) && entries_.at(name).role != Role::buffer)) {
    return std::nullopt;
  }
  return StateTensor{name, found->second->dims, found->second, Role::buffer};
}

}  // namespace trainerd::importer
