// A Call is an ONNX node together with what its inputs have become. Each op has a function that
// takes a Call, adds layers to the graph, and returns what the node's output is.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "models/import/module_state.h"

namespace trainerd::importer {

using Tensor = std::variant<Constant, View>;
using Sequence = std::vector<Tensor>;

// This is Q K^T on its way through attention. No layer computes it until the values arrive.
struct Scores {
  View queries;  // [..., queries, width]
  View keys;     // [..., keys, width]
  double scale = 1;
  bool has_softmax = false;
};

// This is the random factor of a drop path, on its way to the branch that it multiplies.
struct RandomMask {
  Dims dims;
  std::optional<double> keep{};  // Until a comparison sets this chance, the values are uniform.
  double scale = 1;
};

// An optional input that is left out, or an output that we do not compute, is a monostate.
using Operand = std::variant<std::monostate, Constant, View, Sequence, Scores, RandomMask>;

// This is what the user should hear about, besides the names of tensors.
struct Findings {
  bool is_in_training_mode = false;
  bool has_idle_dropout = false;
  bool has_attention_dropout = false;
  std::map<double, Index> momenta;  // It counts the batch norms that have each, as in PyTorch.
};

// All members throw BadInput, and leave it to the translation to name the node.
struct Call {
  struct Input {
    Operand value;
    const Call* source = nullptr;  // It is null for the images and for initializers.
    bool has_other_readers = true;
  };

  const OnnxNode& node;
  LayerGraph& layers;
  const ModuleState& state;
  Findings& findings;
  Index batch_size;  // The file was exported with this one.
  std::vector<Input> inputs{};

  bool has(std::size_t slot) const;
  const Operand& operand(std::size_t slot) const;
  template <class Kind>
  const Kind* get(std::size_t slot) const {
    return has(slot) ? std::get_if<Kind>(&inputs[slot].value) : nullptr;
  }
  Tensor tensor(std::size_t slot) const;
  View view(std::size_t slot) const { return view_of(tensor(slot)); }
  View view_of(const Tensor& tensor) const;
  const Sequence& sequence(std::size_t slot) const;
  Dims dims(std::size_t slot) const;

  // These also take an unmarked tensor, which then turns out to be a buffer.
  std::optional<Constant> find_constant(std::size_t slot) const;
  Constant constant(std::size_t slot) const;
  double scalar(std::size_t slot) const;

  // Later opsets give these in an input, and earlier ones in an attribute.
  Dims integers(std::size_t slot, std::string_view attribute) const;
  double scalar(std::size_t slot, std::string_view attribute, double otherwise) const;

  // Returns the call that gave the input, if it has that op.
  const Call* from(std::size_t slot, std::string_view op) const;
};

Dims dims_of(const Tensor& tensor);
Operand operand_of(const Tensor& tensor);
// Checks an axis, which counts from the end if it is negative.
Index axis_among(Index rank, Index axis);

using OpFunction = Operand (*)(const Call&);
using OpTable = std::map<std::string, OpFunction, std::less<>>;

}  // namespace trainerd::importer
