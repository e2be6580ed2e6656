#include "kernels/cuda/library_kernels.h"
#include "kernels/cuda/own/kernels.h"

namespace trainerd::inline kernels::cuda {
namespace {

// The working copy of the weights is that of a convolution whose window is the whole input.
class DenseKernel final : public Kernel {
 public:
  DenseKernel(const Dense& op, const KernelSpec& spec, Queue queue, cublasLtHandle_t blas)
      : queue_(queue),
        library_adds_bias_(spec.form.library_adds_bias),
        filters_{{op.units, spec.inputs[0].c, spec.inputs[0].pixels()}},
        epilogue_{{spec.output}, op.relu},
        input_{spec.output.n, Nhwc{spec.inputs[0]}.padded().sample_size(), queue.precision},
        output_{spec.output.n, epilogue_.tensor.channels(), queue.precision},
        weights_{output_.columns, input_.columns, queue.precision},
        forward_(blas, input_, weights_.as_transposed(), output_, library_adds_bias_),
        input_gradient_(blas, output_, weights_, input_),
        weight_gradient_(blas, output_.as_transposed(), input_, {weights_.rows, weights_.columns}) {
    if (spec.form.activation) activated_ = {epilogue_.tensor, *spec.form.activation};
    backward_workspace_.add(
        std::max(Matmul::kWorkspaceBytes, epilogue_.backward_workspace_bytes()));
    gradient_copy_ = backward_workspace_.add(
        copy_is_canonical() ? 0 : filters_.working_copy().bytes(Precision::fp32));
  }

  Needs needs() const override {
    return {
        .saved_bytes = activated_ ? epilogue_.tensor.bytes(queue_.precision) : 0,
        .forward_workspace_bytes = Matmul::kWorkspaceBytes +
                                   epilogue_.bias_filter().working_copy().bytes(queue_.precision),
        .backward_workspace_bytes = backward_workspace_.bytes(),
        .backward_reads_inputs = kFirstInput,
        .backward_reads_output = epilogue_.relu,
        .weights = WorkingWeights{filters_, filters_.working_copy().bytes(queue_.precision)}};
  }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    const auto multiply = [&](void* product, const void* bias) {
      forward_.run(queue_.stream, io.inputs[0], io.working_weights, product, io.workspace, bias);
    };
    if (activated_) {
      multiply(io.saved, nullptr);
      activated_->forward(queue_, io);
    } else if (library_adds_bias_) {
      std::byte* bias = io.workspace + Matmul::kWorkspaceBytes;
      make_working_copy(queue_, epilogue_.bias_filter(), io.bias(), bias);
      multiply(io.output, bias);
    } else {
      multiply(io.output, nullptr);
      epilogue_.forward(queue_, io.bias(), io.output);
    }
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    if (activated_) {
      activated_->backward(queue_, io);
    } else {
      epilogue_.backward(queue_, io.output, io.output_gradient, io.bias_gradient(), io.workspace);
    }
    if (io.factors) {
      copy(input_, io.inputs[0], io.factors.inputs);
      copy(output_, io.output_gradient, io.factors.gradients);
    } else {
      compute_weight_gradient(io);
    }
    if (io.input_gradients[0] == nullptr) return;
    input_gradient_.run(queue_.stream, io.output_gradient, io.working_weights,
                        io.input_gradients[0], io.workspace);
  }

 private:
  void copy(Matrix matrix, const float* from, float* to) const {
    const Index bytes = matrix.rows * matrix.columns * value_bytes(matrix.precision);
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue_.stream), "copy");
  }

  void compute_weight_gradient(const Operands& io) const {
    void* gradient = io.weight_gradient();
    if (!copy_is_canonical()) gradient = io.workspace + gradient_copy_;
    weight_gradient_.run(queue_.stream, io.output_gradient, io.inputs[0], gradient, io.workspace);
    if (!copy_is_canonical()) {
      make_canonical({queue_.stream, Precision::fp32}, filters_, gradient, io.weight_gradient());
    }
  }

  bool copy_is_canonical() const {
    return filters_.cells == 1 && filters_.canonical_size() == weights_.rows * weights_.columns;
  }

  Queue queue_;
  bool library_adds_bias_;
  Filters filters_;
  Epilogue epilogue_;
  std::optional<ActivatedEpilogue> activated_;
  Matrix input_;
  Matrix output_;
  Matrix weights_;
  Matmul forward_;
  Matmul input_gradient_;
  Matmul weight_gradient_;  // Its product is in fp32.
  WorkspaceLayout backward_workspace_;
  Index gradient_copy_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Dense& op, const KernelSpec& spec, Queue queue,
                                    cublasLtHandle_t blas) {
  return std::make_unique<DenseKernel>(op, spec, queue, blas);
}

// In NHWC each token already lies as a sample of one pixel does.
std::unique_ptr<Kernel> make_kernel(const TokenDense& op, const KernelSpec& spec, Queue queue,
                                    cublasLtHandle_t blas) {
  const Dense dense{.units = op.units, .bias = op.bias};
  const Index tokens = Nhwc{spec.output}.rows();
  const KernelSpec as_samples{.op = dense,
                              .inputs = {{tokens, spec.inputs[0].c}},
                              .output = {tokens, op.units},
                              .form = spec.form};
  return make_kernel(dense, as_samples, queue, blas);
}

}  // namespace trainerd::inline kernels::cuda
