#pragma once

#include <optional>

#include "kernels/cpu/conv/tiles.h"
#include "kernels/cpu/kernels.h"

namespace trainerd::cpu {

enum class Direction { forward, backward_data, backward_weights };

// One direction of a convolution, by one method.
class ConvPass {
 public:
  virtual ~ConvPass() = default;
  virtual Index workspace_bytes() const = 0;
  // Forward, that includes the bias and the ReLU. Backward, the ReLU's mask has been applied.
  virtual void run(const Operands& at) = 0;
};

using OwnedPass = std::unique_ptr<ConvPass>;

// Each of these is null for a layer that its method does not suit.
OwnedPass make_first_layer_pass(const Conv& op, Direction direction, const Setup& setup);
OwnedPass make_pointwise_pass(const Conv& op, Direction direction, const Setup& setup);
OwnedPass make_winograd_pass(const Conv& op, Direction direction, const Setup& setup);
// oneDNN takes any layer.
OwnedPass make_library_pass(const Conv& op, Direction direction, const Setup& setup);

// What the first layer's method keeps between its passes, instead of the input.
Index first_layer_saved_bytes(const Conv& op, const Setup& setup);

// A weight gradient that is summed in chunks of its samples or pixels. The first chunk writes the
// gradient itself, and the others copies, which are then added in order.
class PartialSums {
 public:
  // `other_items` is how many threads one chunk keeps busy.
  static Index chunks_for(const CpuOptions& options, Index other_items, Index most);

  PartialSums(Index chunks, Index length, Regions& workspace)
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

}  // namespace trainerd::cpu
