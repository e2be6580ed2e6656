#include "base/parallel.h"
#include "kernels/cpu/kernels.h"

namespace trainerd::cpu {
namespace {

class PoolKernel final : public Kernel {
 public:
  PoolKernel(const Pool& op, const Setup& setup)
      : simd_(setup.simd),
        input_(setup.input()),
        output_(setup.output()),
        plane_{op.window, input_.shape, output_.shape},
        is_max_(op.kind == Pool::Kind::max),
        keeps_winners_(is_max_ && setup.spec.training) {}

  // An output that is smaller than its input is not worth the passes that would make it again.
  Needs needs() const override {
    return {.saved_bytes = keeps_winners_ ? output_.size() : 0,
            .recomputes = output_.size() >= input_.size()};
  }

  void forward(const Operands& at, const SliceContext& /*slice*/) override {
    parallel_for(input_.planes(), [&](Index plane) {
      const float* x = at.inputs[0] + plane * input_.plane_size();
      float* y = at.output + plane * output_.plane_size();
      if (is_max_) {
        simd_.max_pool(plane_, x, y, winners(at, plane));
      } else {
        simd_.average_pool(plane_, x, y);
      }
    });
  }

  void backward(const Operands& at, const SliceContext& /*slice*/) override {
    parallel_for(input_.planes(), [&](Index plane) {
      const float* dy = at.output_gradient + plane * output_.plane_size();
      float* dx = at.input_gradients[0] + plane * input_.plane_size();
      if (is_max_) {
        simd_.max_pool_backward(plane_, dy, winners(at, plane), dx);
      } else {
        simd_.average_pool_backward(plane_, dy, dx);
      }
    });
  }

 private:
  std::uint8_t* winners(const Operands& at, Index plane) const {
    if (!keeps_winners_) return nullptr;
    return reinterpret_cast<std::uint8_t*>(at.saved) + plane * output_.plane_size();
  }

  const Simd& simd_;
  Blocked input_;
  Blocked output_;
  PoolPlane plane_;
  bool is_max_;
  bool keeps_winners_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Pool& op, const Setup& setup) {
  return std::make_unique<PoolKernel>(op, setup);
}

}  // namespace trainerd::cpu
