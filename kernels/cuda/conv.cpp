#include "kernels/cuda/library_kernels.h"
#include "kernels/cuda/own/kernels.h"

namespace trainerd::inline kernels::cuda {
namespace {

class ConvKernel final : public Kernel {
 public:
  ConvKernel(const Conv& op, const KernelSpec& spec, Queue queue, ConvTuner& tuner,
             bool deterministic)
      : op_(op),
        queue_(queue),
        tuner_(tuner),
        problem_(ConvProblem::of(op, spec.inputs[0], queue.precision, deterministic)),
        input_{spec.inputs[0]},
        filters_{op.filters, input_.shape.c, op.window.cells(), op.groups},
        biases_{1, op.filters},
        epilogue_{{spec.output}, op.relu} {
    workspace_.add(std::max(problem_.workspace_bytes(), epilogue_.backward_workspace_bytes()));
    padded_input_ = workspace_.add(pads_input() ? bytes_of({problem_.input}) : 0);
    scratch_ = workspace_.add(
        std::max(bytes_of(filters_.working_copy()), bytes_of(biases_.working_copy())));
  }

  Needs needs() const override {
    return {.saved_bytes = bytes_of(filters_.working_copy()),
            .forward_workspace_bytes = workspace_.bytes(),
            .backward_workspace_bytes = workspace_.bytes(),
            .backward_reads_inputs = kFirstInput,
            .backward_reads_output = op_.relu};
  }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    std::byte* bias = io.workspace + scratch_;
    make_working_copy(queue_, filters_, io.weight(), io.saved);
    if (op_.bias) make_working_copy(queue_, biases_, io.bias(), bias);
    const ConvOperands operands{input_for_cudnn(io), io.saved, io.output, bias, io.workspace};
    const Fusion with_bias = op_.relu ? Fusion::bias_and_relu : Fusion::bias;
    run(Direction::forward, op_.bias ? with_bias : Fusion::none, [&](const ConvPlan& plan) {
      const cudnnStatus_t status = plan.run(tuner_.handle(), operands);
      if (status == CUDNN_STATUS_SUCCESS && plan.fusion == Fusion::none) {
        epilogue_.forward(queue_, op_.bias ? io.bias() : nullptr, io.output);
      }
      return status;
    });
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    epilogue_.backward(queue_, io.output, io.output_gradient, io.bias_gradient(), io.workspace);
    std::byte* weight_gradient = io.workspace + scratch_;
    run(Direction::weight_gradient,
        {input_for_cudnn(io), weight_gradient, io.output_gradient, nullptr, io.workspace});
    make_canonical(queue_, filters_, weight_gradient, io.weight_gradient());

    if (io.input_gradients[0] == nullptr) return;
    void* gradient = io.input_gradients[0];
    if (pads_input()) gradient = io.workspace + padded_input_;
    run(Direction::input_gradient, {gradient, io.saved, io.output_gradient, nullptr, io.workspace});
    if (!pads_input()) return;
    shift_images(queue_, {problem_.input}, gradient, input_, io.input_gradients[0],
                 -op_.window.rows.pad_before, -op_.window.columns.pad_before);
  }

 private:
  Index bytes_of(Nhwc tensor) const { return tensor.bytes(queue_.precision); }
  bool pads_input() const { return problem_.input != input_.padded(); }

  const void* input_for_cudnn(const Operands& io) const {
    if (!pads_input()) return io.inputs[0];
    shift_images(queue_, input_, io.inputs[0], {problem_.input}, io.workspace + padded_input_,
                 op_.window.rows.pad_before, op_.window.columns.pad_before);
    return io.workspace + padded_input_;
  }

  void run(Direction direction, Fusion wanted, const ConvTuner::Run& with) const {
    check(with(tuner_.plan_for(problem_.in(direction), wanted, with)), "run a convolution");
  }
  void run(Direction direction, const ConvOperands& operands) const {
    run(direction, Fusion::none,
        [&](const ConvPlan& plan) { return plan.run(tuner_.handle(), operands); });
  }

  Conv op_;
  Queue queue_;
  ConvTuner& tuner_;
  ConvProblem problem_;
  Nhwc input_;
  Filters filters_;
  Filters biases_;
  Epilogue epilogue_;
  WorkspaceLayout workspace_;  // cuDNN's own workspace comes first.
  Index padded_input_ = 0;
  Index scratch_ = 0;  // It holds the bias's working copy, and later the weight gradient's.
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Conv& op, const KernelSpec& spec, Queue queue,
                                    ConvTuner& tuner, bool deterministic) {
  return std::make_unique<ConvKernel>(op, spec, queue, tuner, deterministic);
}

}  // namespace trainerd::inline kernels::cuda
