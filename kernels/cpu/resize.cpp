// Resizing a plane is two small matrix products, one along each axis.

#include <vector>

#include "kernels/bicubic.h"
#include "kernels/cpu/kernels.h"

namespace trainerd::inline kernels::cpu {
namespace {

// This is the matrix of one axis, as [output][input].
std::vector<float> matrix_of(const BicubicAxis& axis) {
  std::vector<float> weights(axis.outputs * axis.inputs);
  for (Index output = 0; output < axis.outputs; ++output) {
    const Range taps = axis.taps(output);
    for (Index input = taps.begin; input < taps.end; ++input)
      weights[output * axis.inputs + input] = axis.weight(output, input);
  }
  return weights;
}

class ResizeKernel final : public Kernel {
 public:
  ResizeKernel(const Resize& op, const Setup& setup)
      : simd_(setup.simd),
        input_(setup.input()),
        output_(setup.output()),
        down_(matrix_of({input_.shape.h, op.rows, op.antialias})),
        across_(matrix_of({input_.shape.w, op.columns, op.antialias})) {
    WorkspaceLayout each;
    const Index pixels = std::max(op.rows * input_.shape.w, input_.shape.h * op.columns);
    each.add(pixels * simd_.lanes * kFloatBytes);
    wide_offset_ = each.add(std::max(input_.shape.pixels(), output_.shape.pixels()) * simd_.lanes *
                            kFloatBytes);
    scratch_ = ThreadScratch(setup.options.threads, input_.planes(), each, workspace_);
  }

  Needs needs() const override {
    return {.forward_workspace_bytes = workspace_.bytes(),
            .backward_workspace_bytes = workspace_.bytes()};
  }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    resize({down_.data(), input_.shape.h, 1}, {across_.data(), input_.shape.w, 1}, input_,
           io.inputs[0], output_, io.output, io.workspace);
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    resize({down_.data(), 1, input_.shape.h}, {across_.data(), 1, input_.shape.w}, output_,
           io.output_gradient, input_, io.input_gradients[0], io.workspace);
  }

 private:
  void resize(Gemm::Scalars down, Gemm::Scalars across, const Blocked& from, const float* source,
              const Blocked& to, float* target, std::byte* workspace) const {
    const Index lanes = simd_.lanes;
    const Index from_row = from.shape.w * lanes;
    scratch_.for_each_item(workspace, [&](Index plane, std::byte* own) {
      float* middle = floats_at(own);
      float* wide = floats_at(own, wide_offset_);
      simd_.widen(source + plane * from.plane_size(), simd_.pitch, from.shape.pixels(), wide,
                  lanes);
      simd_.multiply({to.shape.h,
                      from.shape.w,
                      1,
                      from.shape.h,
                      down,
                      {wide, lanes, from_row},
                      {middle, from_row, lanes}});
      simd_.multiply({to.shape.w,
                      to.shape.h,
                      1,
                      from.shape.w,
                      across,
                      {middle, from_row, lanes},
                      {wide, lanes, to.shape.w * lanes}});
      simd_.narrow(wide, lanes, to.shape.pixels(), target + plane * to.plane_size(), simd_.pitch);
    });
  }

  const Simd& simd_;
  Blocked input_;
  Blocked output_;
  std::vector<float> down_;
  std::vector<float> across_;
  Index wide_offset_ = 0;  // A plane passes through here in fp32, on its way in and out.
  WorkspaceLayout workspace_;
  ThreadScratch scratch_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Resize& op, const Setup& setup) {
  return std::make_unique<ResizeKernel>(op, setup);
}

}  // namespace trainerd::inline kernels::cpu
