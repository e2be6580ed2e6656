// A LayerGraph holds the layers that the translation has made so far. Many of them end up unused,
// because a later node showed that they were part of a larger op, and `finish` drops those.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "kernels/op.h"
#include "models/import/constant.h"
#include "models/import/view.h"

namespace trainerd::importer {

// This is a tensor of the module's state dict, or a constant.
struct StateTensor {
  enum class Role {
    parameter,
    unmarked,  // It is a parameter or a buffer, and is learned unless its use rules that out.
    buffer,
    constant,
  };
  enum class Naming {
    exact,
    merged,   // The name is real, but the exporter may have put this tensor in place of equal ones.
    guessed,  // The name or the shape may not be the module's.
  };

  std::string name;
  Dims dims;
  SharedTensor values;
  Role role = Role::parameter;
  Naming naming = Naming::exact;
  // The exporter has transposed or reshaped it, so `dims` are not the module's.
  bool is_folded = false;
  // If this is not empty, the tensor is `values` read in this order.
  Factors order{};

  bool is_learned() const { return role == Role::parameter || role == Role::unmarked; }
  std::vector<float> read() const;
};

// A layer has a whole tensor, or some of its rows, or its transpose.
struct TensorUse {
  Index tensor;
  std::optional<Range> rows{};
  bool is_transposed = false;

  bool operator==(const TensorUse&) const = default;
};

struct Layer {
  Op op;
  std::vector<LayerId> inputs{};
  std::vector<TensorUse> tensors{};
  Shape shape{};
  const OnnxNode* node = nullptr;  // The layer was made for this node.
  bool reads_images = false;
  bool follows_weights = false;
  // Such a layer stands for an op that we have only as a part of another, like the Erf of a GELU.
  // It is an error if the network needs its output.
  const char* only_within = nullptr;
};

// All members throw BadInput.
class LayerGraph {
 public:
  static constexpr LayerId kImages = 0;

  explicit LayerGraph(Shape images);

  Layer& operator[](LayerId id) { return layers_[id]; }
  const Layer& operator[](LayerId id) const { return layers_[id]; }
  // Returns null unless the layer has an op of this type.
  template <class AnOp>
  const AnOp* op_of(LayerId id) const {
    const bool is_real = id != kImages && layers_[id].only_within == nullptr;
    return is_real ? std::get_if<AnOp>(&layers_[id].op) : nullptr;
  }
  StateTensor& tensor(Index index) { return tensors_[index]; }
  const StateTensor& tensor(Index index) const { return tensors_[index]; }
  // Returns the tensor if the layer does nothing but hold one, and otherwise null.
  StateTensor* tensor_in(LayerId id);

  // The layers from now on are made for this node.
  void begin(const OnnxNode& node) { node_ = &node; }
  LayerId add(const Op& op, std::vector<LayerId> inputs, std::vector<TensorUse> tensors = {});
  LayerId add_placeholder(const char* only_within, LayerId input);
  View add_tensor(StateTensor tensor);
  View add_constant(const Constant& constant);

  // Returns a layer that holds the values of `layer` in `order`, as `shape`. It copies them only if
  // they are in another order or shape. `order` has all stored factors, and may repeat values.
  LayerId arrange(LayerId layer, const Factors& order, Shape shape);
  // Returns the view of a layer that holds the values in the order of the view's own axes.
  View in_own_order(View view);
  // Says how a layer can own the values of `layer` in `order`, as its tensor of `dims`. It returns
  // nothing if they are computed, or are a constant.
  std::optional<TensorUse> use_of(LayerId layer, const Factors& order, const Dims& dims);
  // Returns `channels` with the rows and columns of `layer` if it has that many pixels, and with
  // one column if not.
  Shape shape_like(LayerId layer, Index channels, Index pixels) const;

  // Returns the layers that `output` needs, in order, ending with `output`.
  std::vector<LayerId> finish(LayerId output);

 private:
  LayerId repeat(LayerId layer, const Factors& order, Shape shape);
  std::vector<Index> count_readers(LayerId output) const;
  void absorb_tensor(LayerId copy);

  std::deque<Layer> layers_;  // A deque keeps references valid while layers are added.
  std::deque<StateTensor> tensors_;
  const OnnxNode* node_ = nullptr;
};

[[noreturn]] void refuse_mixed_samples();

}  // namespace trainerd::importer
