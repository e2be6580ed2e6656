#include "kernels/cuda/dense.h"

#include "kernels/cuda/own/kernels.h"
#include "kernels/regions.h"

namespace trainerd::cuda {
namespace {

// The working copy of the weights is that of a convolution whose window is the whole input.
class DenseKernel final : public Kernel {
 public:
  DenseKernel(const Dense& op, const KernelSpec& spec, Queue queue, cublasLtHandle_t blas)
      : queue_(queue),
        filters_{op.units, spec.inputs[0].c, spec.inputs[0].pixels()},
        epilogue_{{spec.output}, op.relu},
        input_{spec.output.n, Nhwc{spec.inputs[0]}.padded().sample_size(), queue.precision},
        output_{spec.output.n, epilogue_.tensor.channels(), queue.precision},
        weights_{output_.columns, input_.columns, queue.precision},
        forward_(blas, input_, weights_.turned(), output_),
        input_gradient_(blas, output_, weights_, input_),
        weight_gradient_(blas, output_.turned(), input_, {weights_.rows, weights_.columns}) {
    backward_workspace_.add(
        std::max(Matmul::kWorkspaceBytes, epilogue_.backward_workspace_bytes()));
    gradient_copy_ = backward_workspace_.add(
        copy_is_canonical() ? 0 : filters_.working_copy().bytes(Precision::fp32));
  }

  Needs needs() const override {
    return {.saved_bytes = filters_.working_copy().bytes(queue_.precision),
            .forward_workspace_bytes = Matmul::kWorkspaceBytes,
            .backward_workspace_bytes = backward_workspace_.bytes(),
            .backward_reads_input = true,
            .backward_reads_output = epilogue_.relu};
  }

  void forward(const Operands& at, const SliceContext& /*slice*/) override {
    make_working_copy(queue_, filters_, at.weight, at.saved);
    forward_.run(queue_.stream, at.inputs[0], at.saved, at.output, at.workspace);
    epilogue_.forward(queue_, at.bias, at.output);
  }

  void backward(const Operands& at, const SliceContext& /*slice*/) override {
    epilogue_.backward(queue_, at.output, at.output_gradient, at.bias_gradient, at.workspace);
    if (at.factors) {
      copy(input_, at.inputs[0], at.factors.inputs);
      copy(output_, at.output_gradient, at.factors.gradients);
    } else {
      multiply_out(at);
    }
    if (at.input_gradients[0] == nullptr) return;
    input_gradient_.run(queue_.stream, at.output_gradient, at.saved, at.input_gradients[0],
                        at.workspace);
  }

 private:
  void copy(Matrix matrix, const float* from, float* to) const {
    const Index bytes = matrix.rows * matrix.columns * value_bytes(matrix.precision);
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue_.stream), "copy");
  }

  void multiply_out(const Operands& at) const {
    void* gradient = at.weight_gradient;
    if (!copy_is_canonical()) gradient = at.workspace + gradient_copy_;
    weight_gradient_.run(queue_.stream, at.output_gradient, at.inputs[0], gradient, at.workspace);
    if (!copy_is_canonical()) {
      make_canonical({queue_.stream, Precision::fp32}, filters_, gradient, at.weight_gradient);
    }
  }

  bool copy_is_canonical() const {
    return filters_.cells == 1 && filters_.canonical_size() == weights_.rows * weights_.columns;
  }

  Queue queue_;
  Filters filters_;
  Epilogue epilogue_;
  Matrix input_;
  Matrix output_;
  Matrix weights_;
  Matmul forward_;
  Matmul input_gradient_;
  Matmul weight_gradient_;  // Its product is in fp32.
  Regions backward_workspace_;
  Index gradient_copy_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Dense& op, const KernelSpec& spec, Queue queue,
                                    cublasLtHandle_t blas) {
  return std::make_unique<DenseKernel>(op, spec, queue, blas);
}

}  // namespace trainerd::cuda
