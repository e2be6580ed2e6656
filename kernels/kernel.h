#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/random.h"
#include "base/target.h"
#include "kernels/factors.h"
#include "kernels/op.h"

namespace trainerd {

// An op with its shapes: all that a back end needs to make a kernel.
struct KernelSpec {
  Op op;
  std::vector<Shape> inputs;
  Shape output;
  bool training = true;
  bool input_gradient = true;  // False when the first input needs none, like the images.
  Index layer = 0;             // Keys the dropout mask.
};

// What a kernel knows of the slice that it works on. Nothing here names a worker.
struct SliceContext {
  std::uint64_t seed = 0;
  Index step = 0;
  Index first_sample = 0;  // Its place in the global batch.
  float share = 1;         // Its fraction of the global batch.

  // These are in the back end's memory.
  const Target* targets = nullptr;
  std::int32_t* label_ranks = nullptr;  // Out: how many classes beat each sample's label.
  const Index* live_step = nullptr;     // Stands for `step` in work that is recorded for many.

  static SliceContext within(Index batch_size, Range slice, std::uint64_t seed, Index step) {
    return {seed, step, slice.begin,
            static_cast<float>(slice.size()) * (1 / static_cast<float>(batch_size))};
  }
};

// All is in the back end's memory. Activations and their gradients have its layout and precision,
// whatever their type here. The rest is canonical, and so are the losses and their gradient.
struct Operands {
  std::vector<const float*> inputs;
  float* output = nullptr;
  const float* weight = nullptr;
  const float* bias = nullptr;
  const float* running_mean = nullptr;
  const float* running_variance = nullptr;

  // A batch norm in training writes the slice's mean and unbiased variance, times its share.
  float* slice_mean = nullptr;
  float* slice_variance = nullptr;

  // The backward pass may destroy the output gradient. It overwrites the others, where not null.
  float* output_gradient = nullptr;
  const float* second_output_gradient = nullptr;  // To be added to it, for a kernel that offers to.
  std::vector<float*> input_gradients;
  float* weight_gradient = nullptr;
  float* bias_gradient = nullptr;
  FactorRows factors;  // Where a dense layer is given these, it writes them and no weight gradient.

  std::byte* saved = nullptr;      // Lives from the forward pass to the backward pass.
  std::byte* workspace = nullptr;  // Lives for one pass.
};

// What the planner must provide, and keep alive, for a kernel.
struct Needs {
  Index saved_bytes = 0;
  Index forward_workspace_bytes = 0;
  Index backward_workspace_bytes = 0;
  bool backward_reads_input = false;  // The first one.
  bool backward_reads_output = false;
  bool adds_second_gradient = false;  // Which saves the plan a pass that would merge the two.
  bool recomputes = false;  // Its output costs less to make again from its inputs than to keep.
};

class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual Needs needs() const = 0;
  virtual void forward(const Operands& operands, const SliceContext& slice) = 0;
  virtual void backward(const Operands& operands, const SliceContext& slice) = 0;
  // Writes the output of the last forward pass again. It gets no workspace.
  virtual void recompute(const Operands& operands, const SliceContext& slice) {
    forward(operands, slice);
  }
};

// A dropout layer's masks, the same on every back end. Elements count as pixel * channels +
// channel, whatever the layout.
struct DropoutMask {
  ElementBits bits;
  std::uint32_t threshold;  // An element survives when its bits are at least this.
  float scale;              // What survivors are multiplied by.

  static constexpr DropoutMask of(const Dropout& op, bool training, Index layer,
                                  const SliceContext& slice, Index sample) {
    if (!training) return {{}, 0, op.inverted ? 1 : 1 - op.rate};
    const Index step = slice.live_step != nullptr ? *slice.live_step : slice.step;
    return {{random_block(slice.seed, Purpose::dropout, step, slice.first_sample + sample, layer)},
            static_cast<std::uint32_t>(op.rate * 0x1p32F),
            op.inverted ? 1 / (1 - op.rate) : 1};
  }
  static DropoutMask of(const KernelSpec& spec, const SliceContext& slice, Index sample) {
    return of(std::get<Dropout>(spec.op), spec.training, spec.layer, slice, sample);
  }
};

}  // namespace trainerd
