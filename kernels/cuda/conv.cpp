#include "kernels/cuda/conv.h"

#include "kernels/cuda/own/kernels.h"
#include "kernels/regions.h"

namespace trainerd::cuda {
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
            .backward_reads_input = true,
            .backward_reads_output = op_.relu};
  }

  void forward(const Operands& at, const SliceContext& /*slice*/) override {
    std::byte* bias = at.workspace + scratch_;
    make_working_copy(queue_, filters_, at.weight, at.saved);
    if (op_.bias) make_working_copy(queue_, biases_, at.bias, bias);
    const ConvOperands operands{input_for_cudnn(at), at.saved, at.output, bias, at.workspace};
    const Fusion with_bias = op_.relu ? Fusion::bias_and_relu : Fusion::bias;
    run(Direction::forward, op_.bias ? with_bias : Fusion::none, [&](const ConvPlan& plan) {
      const cudnnStatus_t status = plan.run(tuner_.handle(), operands);
      if (status == CUDNN_STATUS_SUCCESS && plan.fusion == Fusion::none) {
        epilogue_.forward(queue_, op_.bias ? at.bias : nullptr, at.output);
      }
      return status;
    });
  }

  void backward(const Operands& at, const SliceContext& /*slice*/) override {
    epilogue_.backward(queue_, at.output, at.output_gradient, at.bias_gradient, at.workspace);
    std::byte* weight_gradient = at.workspace + scratch_;
    run(Direction::weight_gradient,
        {input_for_cudnn(at), weight_gradient, at.output_gradient, nullptr, at.workspace});
    make_canonical(queue_, filters_, weight_gradient, at.weight_gradient);

    if (at.input_gradients[0] == nullptr) return;
    void* gradient = at.input_gradients[0];
    if (pads_input()) gradient = at.workspace + padded_input_;
    run(Direction::input_gradient, {gradient, at.saved, at.output_gradient, nullptr, at.workspace});
    if (!pads_input()) return;
    shift_images(queue_, {problem_.input}, gradient, input_, at.input_gradients[0],
                 -op_.window.rows.pad_before, -op_.window.columns.pad_before);
  }

 private:
  Index bytes_of(Nhwc tensor) const { return tensor.bytes(queue_.precision); }
  bool pads_input() const { return problem_.input != input_.padded(); }

  const void* input_for_cudnn(const Operands& at) const {
    if (!pads_input()) return at.inputs[0];
    shift_images(queue_, input_, at.inputs[0], {problem_.input}, at.workspace + padded_input_,
                 op_.window.rows.pad_before, op_.window.columns.pad_before);
    return at.workspace + padded_input_;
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
  Regions workspace_;  // cuDNN's own comes first.
  Index padded_input_ = 0;
  Index scratch_ = 0;  // The bias's working copy, and later the weight gradient's.
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Conv& op, const KernelSpec& spec, Queue queue,
                                    ConvTuner& tuner, bool deterministic) {
  return std::make_unique<ConvKernel>(op, spec, queue, tuner, deterministic);
}

}  // namespace trainerd::cuda
