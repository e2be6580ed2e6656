#include "base/parallel.h"
#include "kernels/cpu/kernels.h"

namespace trainerd::inline kernels::cpu {
namespace {

class PoolKernel final : public Kernel {
 public:
  PoolKernel(const Pool& op, const Setup& setup)
      : simd_(setup.simd),
        input_(setup.input()),
        output_(setup.output()),
        plane_{op.window, input_.shape, output_.shape},
        is_max_(op.kind == Pool::Kind::max),
        keeps_argmax_(is_max_ && setup.spec.training) {}

  // A pool that shrinks its input is cheaper to keep than to recompute.
  Needs needs() const override {
    return {.saved_bytes = keeps_argmax_ ? output_.in_values().size() : 0,
            .recomputes = output_.size() >= input_.size()};
  }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    parallel_for(input_.planes(), [&](Index plane) {
      const float* x = io.inputs[0] + plane * input_.plane_size();
      float* y = io.output + plane * output_.plane_size();
      if (is_max_) {
        simd_.max_pool(plane_, x, y, argmax(io, plane));
      } else {
        simd_.average_pool(plane_, x, y);
      }
    });
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    parallel_for(input_.planes(), [&](Index plane) {
      const float* dy = io.output_gradient + plane * output_.plane_size();
      float* dx = io.input_gradients[0] + plane * input_.plane_size();
      if (is_max_) {
        simd_.max_pool_backward(plane_, dy, argmax(io, plane), dx);
      } else {
        simd_.average_pool_backward(plane_, dy, dx);
      }
    });
  }

 private:
  std::uint8_t* argmax(const Operands& io, Index plane) const {
    if (!keeps_argmax_) return nullptr;
    return reinterpret_cast<std::uint8_t*>(io.saved) + plane * output_.in_values().plane_size();
  }

  const Simd& simd_;
  Blocked input_;
  Blocked output_;
  PoolPlane plane_;
  bool is_max_;
  bool keeps_argmax_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Pool& op, const Setup& setup) {
  return std::make_unique<PoolKernel>(op, setup);
}

}  // namespace trainerd::inline kernels::cpu
