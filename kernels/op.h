// Ops are the kinds of layer that a model is made of. They are plain data, and back ends turn them
// into kernels. All that the graph, the planner and the optimizer know of an op comes from its
// `describe`. Only fusion sets an op's `add`, `relu` and `activation` members.
#pragma once

#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "kernels/shape.h"
#include "kernels/strided_view.h"

namespace trainerd::inline kernels {

// A model's flat state holds the roles in this order.
enum class ParameterRole {
  weight,     // It is learned, with weight decay.
  undecayed,  // It is learned without weight decay, as norms, tokens and positions are.
  statistic,  // It is a batch norm's running mean or variance.
  constant,
};

// This describes one tensor that an op owns, as PyTorch's state dict has it.
struct ParameterSpec {
  // The model chooses how a weight and a bias start. The others start as a constant.
  enum class Start { weight, bias, zero, one };

  const char* suffix;  // It follows the layer's name, as in "fc.weight".
  std::vector<Index> dims;
  ParameterRole role;
  Start start;

  Index size() const;
};

// An activation has the back end's layout and precision. An fp32 value is a plain array.
enum class ElementType { activation, fp32 };

struct OpInfo {
  const char* kind;  // Messages call the op by this name.
  Shape output;
  std::vector<ParameterSpec> parameters{};  // A weight comes first and a bias second.
  Index multiply_adds = 0;                  // It counts the forward pass's matrix products.
  ElementType element_type = ElementType::activation;
  bool trains_when_frozen = false;  // Dropout still drops, but a batch norm keeps its statistics.
  bool may_skip_input_gradient = false;  // Its kernels accept a null gradient for the input.
};

using Shapes = std::span<const Shape>;

// The weight is [filters][channels / groups][rows][columns].
struct Conv {
  Index filters = 0;
  Window window;
  Index groups = 1;
  bool bias = false;
  bool relu = false;

  OpInfo describe(Shapes inputs) const;
  // A depthwise convolution has one filter for each channel.
  bool is_depthwise(Shape input) const {
    return groups > 1 && groups == input.c && groups == filters;
  }
};

// Dense is nn.Linear on a flattened sample. The weight is [units][channels * rows * columns].
struct Dense {
  Index units = 0;
  bool relu = false;
  bool bias = true;

  OpInfo describe(Shapes inputs) const;
};

// TokenDense is nn.Linear on each token or pixel. The weight is [units][channels].
struct TokenDense {
  Index units = 0;
  bool bias = true;

  OpInfo describe(Shapes inputs) const;
  Conv as_conv() const { return {units, {}, 1, bias}; }
};

// These are PyTorch's functions of the same names. GELU is the exact one, with erf.
struct Activation {
  enum class Kind { gelu, silu, sigmoid, hard_sigmoid, hard_swish };
  Kind kind = Kind::gelu;

  OpInfo describe(Shapes inputs) const;
  // Only such a function can be fused, because the padding of a back end's layout must stay zero.
  bool keeps_zeros() const { return kind != Kind::sigmoid && kind != Kind::hard_sigmoid; }
};

struct BatchNorm {
  // These parameters follow the weight and the bias.
  static constexpr std::size_t kMean = 2;
  static constexpr std::size_t kVariance = 3;

  float epsilon = 1e-5F;
  bool learn_scale = true;
  bool add = false;  // A second input is added before the ReLU.
  bool relu = false;
  // This is GELU, SiLU or hard swish, which keep zeros. It never comes with `add` or `relu`.
  std::optional<Activation::Kind> activation{};

  OpInfo describe(Shapes inputs) const;
};

// LayerNorm normalizes the channels of each token or pixel.
struct LayerNorm {
  float epsilon = 1e-6F;

  OpInfo describe(Shapes inputs) const;
};

// This is multi-head attention, softmax(scale * Q K^T) V. It takes Q, K and V as three inputs, or
// as one whose channels are all of Q, then K, then V. Each has its channels head by head.
struct Attention {
  // This locates Q, K or V among the inputs.
  struct Part {
    std::size_t input;
    Index first_channel;
  };

  Index heads = 1;
  float scale = 0;  // With 0, it is 1 / sqrt(the width of a head).

  OpInfo describe(Shapes inputs) const;
  float scale_for(Shape output) const;
  // `which` is 0 for Q, 1 for K and 2 for V.
  static Part part(Shapes inputs, std::size_t which);
};

// Padding never wins a maximum and never counts in an average. Of equal maxima the first wins.
struct Pool {
  enum class Kind { max, average };
  Kind kind = Kind::max;
  Window window;
  bool ceil_mode = false;  // It keeps a last window that overhangs the edge.

  OpInfo describe(Shapes inputs) const;
};

// Mean averages each channel over all pixels or tokens.
struct Mean {
  OpInfo describe(Shapes inputs) const;
};

// Resize is F.interpolate(mode="bicubic", align_corners=False). See kernels/bicubic.h.
struct Resize {
  Index rows = 1;
  Index columns = 1;
  bool antialias = false;

  OpInfo describe(Shapes inputs) const;
};

// Inverted dropout scales the survivors in training. The classic form scales at inference instead.
struct Dropout {
  float rate = 0.5F;
  bool inverted = true;

  OpInfo describe(Shapes inputs) const;
};

// Drop path, or stochastic depth, zeroes whole samples in training and scales up the others.
struct DropPath {
  float rate = 0;

  OpInfo describe(Shapes inputs) const;
};

struct Relu {
  float ceiling = INFINITY;

  OpInfo describe(Shapes inputs) const;
  bool is_capped() const { return ceiling < INFINITY; }
};

// Scale computes x * factor + offset, with two constants.
struct Scale {
  float factor = 1;
  float offset = 0;

  OpInfo describe(Shapes inputs) const;
};

// The second input of these two has the first one's shape, or is a vector that is broadcast over
// the first one's pixels.
struct Add {
  OpInfo describe(Shapes inputs) const;
};
struct Multiply {
  OpInfo describe(Shapes inputs) const;
};

// Concat joins its inputs along the channels or the rows.
struct Concat {
  SampleAxis axis = SampleAxis::channels;

  OpInfo describe(Shapes inputs) const;
};

// Learned has no input, and gives each sample a copy of its one parameter. It serves class tokens,
// position embeddings and layer scales.
struct Learned {
  Shape shape;
  bool channels_last = true;  // The parameter is [h][w][c] if this is set, and [c][h][w] if not.

  OpInfo describe(Shapes inputs) const;
  constexpr Index offset_of(Index channel, Index pixel) const {
    return channels_last ? pixel * shape.c + channel : channel * shape.h * shape.w + pixel;
  }
};

// The next three ops only move elements within each sample. A back end needs one kernel for all of
// them, which follows their `view`.

// Reshape keeps each element's logical index.
struct Reshape {
  Shape shape;

  OpInfo describe(Shapes inputs) const;
  StridedView view(Shape input) const;
};

// Transpose is sample.reshape(dims).permute(order).reshape(shape).
struct Transpose {
  std::vector<Index> dims;
  std::vector<Index> order;
  Shape shape;

  OpInfo describe(Shapes inputs) const;
  StridedView view(Shape input) const;
};

// Slice keeps every `step`th position of a range along one axis.
struct Slice {
  SampleAxis axis = SampleAxis::channels;
  Range range;
  Index step = 1;

  OpInfo describe(Shapes inputs) const;
  StridedView view(Shape input) const;
};

// Its output is each sample's loss. The targets come from the SliceContext.
struct SoftmaxCrossEntropy {
  OpInfo describe(Shapes inputs) const;
};

// Its output is each sample's loss, averaged over the logits, as in BCEWithLogitsLoss and MSELoss.
// The targets are rows of the SliceContext's table.
struct ElementwiseLoss {
  enum class Kind { binary_cross_entropy, squared_error };
  Kind kind = Kind::binary_cross_entropy;

  OpInfo describe(Shapes inputs) const;
};

using Op = std::variant<Conv, Dense, TokenDense, BatchNorm, LayerNorm, Attention, Pool, Mean,
                        Resize, Dropout, DropPath, Relu, Activation, Scale, Add, Multiply, Concat,
                        Learned, Reshape, Transpose, Slice, SoftmaxCrossEntropy, ElementwiseLoss>;

template <class AnOp>
concept Rearrangement = requires(const AnOp& op) {
  op.view(Shape());
};

// This throws BadInput if the op does not accept such inputs.
OpInfo describe(const Op& op, Shapes inputs);
inline Shape output_shape(const Op& op, Shapes inputs) { return describe(op, inputs).output; }

// The CPU and the GPU both keep a max pool's argmax in one byte, which limits its window.
std::optional<std::string> why_pool_is_too_large(const Op& op);

}  // namespace trainerd::inline kernels
