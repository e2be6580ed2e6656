// The CPU has a kernel for depthwise convolutions, and four methods for the others. It chooses
// among them by the layer's shape and the precision.
#pragma once

#include "kernels/cpu/conv/tiles.h"
#include "kernels/cpu/kernels.h"

namespace trainerd::inline kernels::cpu {

class ConvPass {
 public:
  virtual ~ConvPass() = default;
  Index workspace_bytes() const { return workspace_.bytes(); }
  // A forward pass includes the epilogue. A backward pass gets a masked gradient.
  virtual void run(const Operands& io) = 0;

 protected:
  WorkspaceLayout workspace_;
};

using ConvPassPtr = std::unique_ptr<ConvPass>;

// Each of these is null for a layer that its method does not suit.
ConvPassPtr make_first_layer_pass(const Conv& op, Direction direction, const Setup& setup);
ConvPassPtr make_winograd_pass(const Conv& op, Direction direction, const Setup& setup);
// oneDNN takes any layer.
ConvPassPtr make_onednn_pass(const Conv& op, Direction direction, const Setup& setup);

bool is_first_layer(const Conv& op, const Setup& setup);

// A pointwise layer has one backward pass for all of its gradients.
bool is_pointwise(const Conv& op, const Setup& setup);
// That pass sums the bias's gradient too, unless the Epilogue already does as it undoes a ReLU.
inline bool pointwise_sums_bias(const Conv& op) { return !op.relu; }
ConvPassPtr make_pointwise_forward(const Conv& op, const Setup& setup);
ConvPassPtr make_pointwise_backward(const Conv& op, const Setup& setup);

std::unique_ptr<Kernel> make_depthwise(const Conv& op, const Setup& setup);

// The first layer's method saves this much for its backward pass, instead of the input.
Index first_layer_saved_bytes(const Conv& op, const Setup& setup);

// Sums are divided for this many threads. A deterministic run uses a fixed number.
inline Index planned_threads(const CpuOptions& options) {
  constexpr Index kOrdinaryThreads = 16;
  return options.deterministic ? kOrdinaryThreads : options.threads;
}

// Threads sum a weight gradient in chunks of samples or pixels. The first chunk writes the gradient
// itself. The others write partial sums, which are then added in order.
class PartialSums {
 public:
  // `other_items` is how many threads one chunk keeps busy.
  static Index chunks_for(const CpuOptions& options, Index other_items, Index most);

  PartialSums(Index chunks, Index length, WorkspaceLayout& workspace)
      : chunks_(chunks),
        length_(length),
        offset_(workspace.add((chunks - 1) * length * kFloatBytes)) {}

  float* of(Index chunk, float* total, std::byte* workspace) const {
    return chunk == 0 ? total : floats_at(workspace, offset_) + (chunk - 1) * length_;
  }
  void add_up(const Simd& simd, float* total, std::byte* workspace) const;

 private:
  Index chunks_;
  Index length_;
  Index offset_;
};

}  // namespace trainerd::inline kernels::cpu
