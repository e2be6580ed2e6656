// A BlockNorm holds a batch norm's arithmetic for one block of channels at a time, so that the
// kernel which owns it can choose the order of the planes.
#pragma once

#include <span>

#include "kernels/cpu/kernels.h"

namespace trainerd::inline kernels::cpu {

class BlockNorm {
 public:
  // The norm's parameters start at `first_parameter` among the kernel's. It takes a region of the
  // kernel's saved bytes.
  BlockNorm(const BatchNorm& op, std::optional<float> ceiling, Blocked tensor, bool training,
            std::size_t first_parameter, WorkspaceLayout& saved);

  const NormActivation& activation() const { return activation_; }
  NormBlock& at(const Operands& io, Index block) const {
    return reinterpret_cast<NormBlock*>(io.saved + saved_offset_)[block];
  }

  // In training, `planes` has the Simd::moments of each of the block's planes.
  void prepare_forward(const Operands& io, const SliceContext& slice, Index block,
                       std::span<const PlaneSums> planes) const;
  // For each sample, `planes` has the sums of g and of g * (x - mean), where g is the gradient
  // before the activation. This writes the weight's and bias's gradients, and prepares for dx.
  void prepare_backward(const Operands& io, Index block, std::span<const PlaneSums> planes) const;

 private:
  struct Moments {
    double mean;
    double variance;
  };

  Moments merge(std::span<const PlaneSums> planes, Index lane) const;

  BatchNorm op_;
  NormActivation activation_;
  Blocked tensor_;
  bool training_;
  std::size_t first_;
  Index saved_offset_;
  double count_;  // Each channel has this many values.
};

}  // namespace trainerd::inline kernels::cpu
