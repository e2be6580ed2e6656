// The epilogue applies the bias and the ReLU of a convolution or a dense layer. For the backward
// pass it keeps one bit for each output, at the start of the kernel's saved bytes.
//
// In a layer that only runs forward, it may instead apply the batch norm that follows, with that
// norm's addend and activation. The statistics are known then, so the norm needs no pass of its
// own.
#pragma once

#include "kernels/cpu/block_norm.h"

namespace trainerd::inline kernels::cpu {

inline Index mask_bytes(const Blocked& tensor) {
  return round_up(tensor.vectors() * Index{sizeof(LaneMask)}, kAlignmentBytes);
}

class Epilogue {
 public:
  Epilogue(const Setup& setup, bool relu);

  Index saved_bytes() const { return saved_.bytes(); }
  Index backward_workspace_bytes() const;

  // Call this once in each forward pass, before `apply`.
  void prepare(const Operands& io) const;
  // Call this on some pixels of a plane while they are still in the cache.
  void apply(const Operands& io, Index n, Index block, Range pixels) const;
  void apply_to_all(const Operands& io) const;
  // This masks the output gradient in place, and sums it into the bias gradient.
  void backward(const Operands& io) const;

 private:
  LaneMask* mask_at(const Operands& io, Index offset) const;

  const Simd& simd_;
  Blocked output_;
  int threads_;
  bool relu_;
  bool keeps_mask_;
  WorkspaceLayout saved_;
  std::optional<BlockNorm> norm_;
};

}  // namespace trainerd::inline kernels::cpu
