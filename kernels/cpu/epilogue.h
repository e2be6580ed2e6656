#pragma once

#include "kernels/cpu/kernels.h"

namespace trainerd::cpu {

inline Index mask_bytes(const Blocked& tensor) {
  return round_up(tensor.size() / tensor.lanes * Index{sizeof(LaneMask)}, kAlignmentBytes);
}

// The bias and the ReLU of a convolution or a dense layer. For the backward pass it keeps a bit for
// each output, at the start of the kernel's saved bytes.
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

  // On some pixels of a plane, best while they are still in the cache.
  void apply(const Operands& at, Index n, Index block, Range pixels) const;
  void apply_to_all(const Operands& at) const;
  // Masks the output gradient in place, and sums it into the bias gradient.
  void backward(const Operands& at) const;

 private:
  LaneMask* mask_at(const Operands& at, Index offset) const;

  const Simd& simd_;
  Blocked output_;
  int threads_;
  bool relu_;
  bool keeps_mask_;
};

}  // namespace trainerd::cpu
