// The epilogue applies the bias and the ReLU of a convolution or a dense layer. For the backward
// pass it keeps one bit for each output, at the start of the kernel's saved bytes.
#pragma once

#include "kernels/cpu/kernels.h"

namespace trainerd::inline kernels::cpu {

inline Index mask_bytes(const Blocked& tensor) {
  return round_up(tensor.size() / tensor.lanes * Index{sizeof(LaneMask)}, kAlignmentBytes);
}

class Epilogue {
 public:
  Epilogue(const Setup& setup, bool relu)
      : simd_(setup.simd),
        output_(setup.output()),
        threads_(setup.options.threads),
        relu_(relu),
        keeps_mask_(relu && setup.spec.training) {}

  Index saved_bytes() const { return keeps_mask_ ? mask_bytes(output_) : 0; }
  Index backward_workspace_bytes() const;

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
};

}  // namespace trainerd::inline kernels::cpu
