#include "kernels/cpu/block_norm.h"
#include "kernels/cpu/channel_sums.h"
#include "kernels/cpu/epilogue.h"

namespace trainerd::inline kernels::cpu {
namespace {

class BatchNormKernel final : public Kernel {
 public:
  BatchNormKernel(const BatchNorm& op, const Setup& setup)
      : op_(op),
        setup_(setup),
        tensor_(setup.output()),
        pixels_(tensor_.shape.pixels()),
        norm_(op, setup.spec.form.ceiling, tensor_, setup.spec.training, 0, saved_),
        mask_offset_(saved_.add(keeps_mask() ? mask_bytes(tensor_) : 0)) {}

  Needs needs() const override {
    return {.saved_bytes = saved_.bytes(),
            .forward_workspace_bytes = channel_sums_bytes(tensor_),
            .backward_workspace_bytes = channel_sums_bytes(tensor_),
            .backward_reads_inputs = kFirstInput,
            .adds_second_gradient = true,
            .recomputes = true};
  }

  void forward(const Operands& io, const SliceContext& slice) override {
    reduce_channels(
        tensor_, setup_.options.threads, io.workspace,
        [&](Index /*block*/, Index plane, PlaneSums& sums) {
          if (setup_.spec.training) setup_.simd.moments(io.inputs[0] + plane, pixels_, sums);
        },
        [&](Index block, std::span<const PlaneSums> planes) {
          norm_.prepare_forward(io, slice, block, planes);
        },
        [&](Index block, Index plane) { normalize(io, block, plane); });
  }

  void recompute(const Operands& io, const SliceContext& /*slice*/) override {
    parallel_for(tensor_.planes(),
                 [&](Index i) { normalize(io, i % tensor_.blocks(), i * tensor_.plane_size()); });
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    // The gradient after the ReLU is the residual's gradient too, so it is written straight there.
    float* masked = op_.add ? io.input_gradients[1] : io.output_gradient;
    reduce_channels(
        tensor_, setup_.options.threads, io.workspace,
        [&](Index block, Index plane, PlaneSums& sums) {
          const float* x = io.inputs[0] + plane;
          const float* second = io.second_output_gradient;
          if (second != nullptr) second += plane;
          if (op_.add) {
            setup_.simd.masked_backward_sums(norm_.at(io, block), x, mask_at(io, plane),
                                             io.output_gradient + plane, second, pixels_,
                                             masked + plane, sums);
          } else {
            setup_.simd.activated_backward_sums(norm_.at(io, block), norm_.activation(), x, second,
                                                pixels_, masked + plane, sums);
          }
        },
        [&](Index block, std::span<const PlaneSums> planes) {
          norm_.prepare_backward(io, block, planes);
        },
        [&](Index block, Index plane) {
          setup_.simd.normalize_backward(norm_.at(io, block), io.inputs[0] + plane, masked + plane,
                                         pixels_, io.input_gradients[0] + plane);
        });
  }

 private:
  // Without a residual, the backward pass recomputes the ReLU's mask from the input.
  bool keeps_mask() const { return op_.add && op_.relu && setup_.spec.training; }
  LaneMask* mask_at(const Operands& io, Index plane) const {
    if (!keeps_mask()) return nullptr;
    return reinterpret_cast<LaneMask*>(io.saved + mask_offset_) + plane / tensor_.pitch;
  }

  void normalize(const Operands& io, Index block, Index plane) const {
    if (op_.add) {
      setup_.simd.normalize_and_add(norm_.at(io, block), op_.relu, io.inputs[0] + plane,
                                    io.inputs[1] + plane, pixels_, io.output + plane,
                                    mask_at(io, plane));
    } else {
      setup_.simd.normalize(norm_.at(io, block), norm_.activation(), io.inputs[0] + plane, pixels_,
                            io.output + plane);
    }
  }

  BatchNorm op_;
  Setup setup_;
  Blocked tensor_;
  Index pixels_;
  WorkspaceLayout saved_;
  BlockNorm norm_;
  Index mask_offset_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const BatchNorm& op, const Setup& setup) {
  return std::make_unique<BatchNormKernel>(op, setup);
}

}  // namespace trainerd::inline kernels::cpu
