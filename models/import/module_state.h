// Nothing in ONNX marks what is trainable, and exporters merge equal tensors, transpose weights and
// drop their names. ModuleState works out which tensor of the PyTorch module each use of an
// initializer stands for, from the traces that the two exporters leave.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "models/import/layer_graph.h"

namespace trainerd::importer {

class ModuleState {
 public:
  explicit ModuleState(const OnnxFile& file);

  // TorchScript gives a merged tensor its own name back through an Identity node. Such a node's
  // output counts as an initializer here.
  const std::map<std::string, SharedTensor>& initializers() const { return initializers_; }
  bool is_alias(const OnnxNode& node) const;

  // Says what the initializer that `node` has as its input number `slot` is to that node.
  StateTensor identify(const OnnxNode& node, std::size_t slot);
  // The dynamo exporter removes a bias of zeros. This returns its name, if the module had one.
  std::optional<std::string> removed_bias_of(const std::string& weight) const;

  bool has_folded_batch_norms() const;
  // Returns the tensors that the module's state dict is known to have, and that are not `saved`.
  std::vector<std::string> missing_from(const std::set<std::string>& saved) const;
  // Returns the file's float tensor of this name as a buffer, in PyTorch's sense. Returns nothing
  // if there is no such tensor, if it is empty, or if it is known to be something else.
  std::optional<StateTensor> buffer_named(const std::string& name) const;

 private:
  struct Entry {
    StateTensor::Role role;
    bool is_lost = true;  // No initializer has its name, and no node refers to it.
  };

  void read_signature();
  std::vector<std::string> arguments_of(const OnnxNode& node) const;
  bool is_generated(const std::string& name) const;
  void identify_by_signature(StateTensor& tensor, const OnnxNode& node, std::size_t slot);
  void identify_by_name(StateTensor& tensor, const OnnxNode& node, std::size_t slot);
  std::optional<std::string> claim_lost_parameter(const OnnxNode& node);
  std::optional<std::string> weight_beside_bias(const OnnxNode& product) const;

  const OnnxFile& file_;
  std::map<std::string, SharedTensor> initializers_;
  std::map<std::string, Entry> entries_;             // Only the dynamo exporter lists these.
  std::map<std::string, std::string> placeholders_;  // They map "p_fc_bias" to "fc.bias".
  // These hold the lost parameters that nothing has claimed yet, with the first defined last.
  std::map<std::string, std::vector<std::string>> lost_by_module_;
  std::map<std::string, std::vector<std::string>> lost_by_pattern_;
  std::map<std::string, std::string> added_to_;  // It maps a value to an initializer added to it.
  std::set<std::string> used_names_;
  std::pair<std::string, StateTensor::Naming>
      rewritten_weight_;  // This is the latest such layer's.
};

// The module of "a.b.weight" is "a.b", and that of "weight" is "".
std::string module_of(const std::string& name);

}  // namespace trainerd::importer
