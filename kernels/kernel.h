// A kernel computes one layer's forward and backward pass on one back end. This file declares what
// a kernel is made from, what it needs from the planner, and what it gets when it runs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/random.h"
#include "base/target.h"
#include "kernels/factors.h"
#include "kernels/form.h"
#include "kernels/op.h"
#include "kernels/weight_converter.h"

namespace trainerd::inline kernels {

struct KernelSpec {
  Op op;
  std::vector<Shape> inputs;
  Shape output;
  bool training = true;
  bool input_gradient = true;  // It is false if the first input needs none, as images do not.
  Index layer = 0;             // Each layer draws its own random masks.
  Form form{};
};

// This describes the slice (micro-batch) that a kernel works on. It names no worker, so that a
// result cannot depend on who computes it.
struct SliceContext {
  std::uint64_t seed = 0;
  Index step = 0;
  Index first_sample = 0;  // It counts from the start of the global batch.
  float share = 1;         // The slice is this fraction of the global batch.

  // These are in the back end's memory.
  const Target* targets = nullptr;
  std::int32_t* label_ranks = nullptr;  // The loss writes how many classes beat each label.
  const Index* live_step = nullptr;     // It replaces `step` inside a CUDA graph.
  const float* target_rows = nullptr;   // An ElementwiseLoss reads this table of targets.
  Index target_values = 0;              // The table has this many floats.

  static SliceContext within(Index batch_size, Range slice, std::uint64_t seed, Index step) {
    return {seed, step, slice.begin,
            static_cast<float>(slice.size()) * (1 / static_cast<float>(batch_size))};
  }
};

// All operands are in the back end's memory. Activations and their gradients have its layout and
// precision, whatever their type here. The rest are *canonical*: fp32, in PyTorch's layout.
struct Operands {
  std::vector<const float*> inputs;
  float* output = nullptr;
  std::vector<const float*> parameters;  // They are in the order of OpInfo::parameters.

  // See Needs::weights.
  const void* working_weights = nullptr;
  void* working_weight_gradient = nullptr;

  // Only kernels with a Form have these. Moments are fp32: each channel's sum, and then each
  // channel's sum of squares. A batch norm takes its statistics from those of an input that has
  // any.
  std::vector<const float*> input_moments;
  float* output_moments = nullptr;
  float* side_output = nullptr;          // The backward pass may read it too.
  const float* side_gradient = nullptr;  // It is null if no other layer reads the side output.

  // Each parameter has a place in the step's sum, which is null for a constant. A learned one gets
  // its gradient there. A batch norm's statistics get the slice's mean and unbiased variance, times
  // its share, in the forward pass.
  std::vector<float*> sums;

  // The backward pass may destroy the output gradient. It overwrites the others, where not null.
  float* output_gradient = nullptr;
  const float* second_output_gradient = nullptr;  // See Needs::adds_second_gradient.
  std::vector<float*> input_gradients;
  FactorRows factors;  // If they are set, a dense layer writes them instead of its weight gradient.

  std::byte* saved = nullptr;      // It lives from the forward pass to the backward pass.
  std::byte* workspace = nullptr;  // It lives for one pass.

  const float* weight() const { return parameters[0]; }
  float* weight_gradient() const { return sums[0]; }
  // These two are null for a layer without a bias.
  const float* bias() const { return parameters.size() > 1 ? parameters[1] : nullptr; }
  float* bias_gradient() const { return sums.size() > 1 ? sums[1] : nullptr; }
  const float* moments_of(std::size_t input) const {
    return input < input_moments.size() ? input_moments[input] : nullptr;
  }
};

// An InputSet has a bit for each input of a kernel. Its last bit stands for all later inputs too.
struct InputSet {
  std::uint32_t bits = 0;

  bool contains(std::size_t input) const {
    return (bits >> std::min<std::size_t>(input, 31) & 1) != 0;
  }
};
constexpr InputSet kNoInput{};
constexpr InputSet kFirstInput{1};
constexpr InputSet kAllInputs{~0U};

// The planner must provide this memory to a kernel, and keep these tensors alive for it.
struct Needs {
  Index saved_bytes = 0;
  Index forward_workspace_bytes = 0;
  Index backward_workspace_bytes = 0;
  InputSet backward_reads_inputs{};
  bool backward_reads_output = false;
  bool adds_second_gradient = false;  // The kernel sums two output gradients, which saves a pass.
  bool recomputes = false;            // The output is cheaper to recompute than to keep.
  std::optional<WorkingWeights> weights{};
  Index moments_bytes = 0;
};

// This divides a kernel's workspace into aligned regions.
class WorkspaceLayout {
 public:
  // This returns the region's offset.
  Index add(Index bytes) {
    const Index offset = bytes_;
    bytes_ += round_up(bytes, kAlignmentBytes);
    return offset;
  }
  Index bytes() const { return bytes_; }

 private:
  Index bytes_ = 0;
};

class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual Needs needs() const { return {}; }
  // This chooses among a library's engines, and returns their names. It allocates operands of its
  // own, so call it before the arena exists. Otherwise the first pass does it. Throws NoEngine.
  virtual std::string tune() { return {}; }
  virtual void forward(const Operands& operands, const SliceContext& slice) = 0;
  virtual void backward(const Operands& operands, const SliceContext& slice) = 0;
  // This writes the output of the last forward pass again, with no workspace.
  virtual void recompute(const Operands& operands, const SliceContext& slice) {
    forward(operands, slice);
  }
};

// Masks are the same on all back ends: an element's number is always pixel * channels + channel.
struct DropoutMask {
  ElementBits bits;
  std::uint32_t threshold;  // An element survives when its bits are at least this.
  float scale;              // Survivors are multiplied by this.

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

// A sample's branch is multiplied by this in both passes: by 0 if it is dropped.
constexpr float drop_path_factor(const DropPath& op, bool training, Index layer,
                                 const SliceContext& slice, Index sample) {
  if (!training) return 1;
  const Index step = slice.live_step != nullptr ? *slice.live_step : slice.step;
  const RandomBlock bits =
      random_block(slice.seed, Purpose::drop_path, step, slice.first_sample + sample, layer);
  return bits[0] < static_cast<std::uint32_t>(op.rate * 0x1p32F) ? 0 : 1 / (1 - op.rate);
}

}  // namespace trainerd::inline kernels
