#include <fmt/core.h>

#include "kernels/cuda/library_kernels.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/norm_layer.h"

namespace trainerd::inline kernels::cuda {
namespace {

class ConvKernel final : public Kernel {
 public:
  ConvKernel(const Conv& op, const KernelSpec& spec, Queue queue, ConvTuner& tuner,
             bool deterministic)
      : op_(op),
        spec_(spec),
        queue_(queue),
        tuner_(tuner),
        deterministic_(deterministic),
        input_{spec.inputs[0]},
        cudnn_input_{problem(Direction::forward).input},
        filters_{{op.filters, input_.shape.c, op.window.cells(), op.groups,
                  spec.form.folds_pixels ? op.window.rows.stride : 1, op.window.columns.size}},
        epilogue_{{spec.output}, op.relu} {
    if (const auto& norm = spec.form.input_norm)
      norm_ = NormLayer{.op = *norm, .tensor = input_, .first_parameter = 1, .serves_cudnn = true};
    workspace_.add(
        std::max({problem(Direction::forward).workspace_bytes(),
                  epilogue_.backward_workspace_bytes(), norm_ ? norm_->workspace_bytes() : 0}));
    padded_input_ = workspace_.add(pads_input() ? bytes_of(cudnn_input_) : 0);
    vectors_ = workspace_.add(
        std::max({3 * input_.channels() * kFloatBytes, 2 * output_channels() * kFloatBytes,
                  bytes_of(epilogue_.bias_filter().working_copy())}));
  }

  // A folded input is kept in place of the layer's own, which is larger.
  Needs needs() const override {
    const bool folds = spec_.form.folds_pixels;
    return {.saved_bytes = norm_   ? norm_->saved_bytes()
                           : folds ? bytes_of(cudnn_input_)
                                   : 0,
            .forward_workspace_bytes = workspace_.bytes(),
            .backward_workspace_bytes = workspace_.bytes(),
            .backward_reads_inputs = folds ? kNoInput : kFirstInput,
            .backward_reads_output = op_.relu,
            .weights = WorkingWeights{filters_, bytes_of(filters_.working_copy()), true},
            .moments_bytes = spec_.form.writes_moments ? 2 * output_channels() * kFloatBytes : 0};
  }

  std::string tune() override {
    const auto engine = [&](Direction direction) {
      return fmt::format(" {}", tuner_.plan_for(problem(direction)).engine);
    };
    std::string engines = engine(Direction::forward);
    if (spec_.training) engines += engine(Direction::weight_gradient);
    if (spec_.training && spec_.input_gradient) engines += engine(Direction::input_gradient);
    return engines;
  }

  void forward(const Operands& io, const SliceContext& slice) override {
    if (norm_) norm_->use_batch_statistics(queue_, io, slice);
    if (spec_.form.folds_pixels)
      fold_pixels(queue_, op_.window, input_, io.inputs[0], cudnn_input_, io.saved);
    ConvOperands operands = operands_with_input(io, io.working_weights, io.output);
    const float* moments = spec_.form.writes_moments ? io.output_moments : unread(io);
    operands[ConvTensor::sums] = moments;
    operands[ConvTensor::square_sums] = moments + output_channels();
    if (spec_.form.library_adds_bias) {
      make_working_copy(queue_, epilogue_.bias_filter(), io.bias(), io.workspace + vectors_);
      operands[ConvTensor::bias] = io.workspace + vectors_;
    }
    run(Direction::forward, operands);
    if (!spec_.form.library_adds_bias)
      epilogue_.forward(queue_, op_.bias ? io.bias() : nullptr, io.output);
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    epilogue_.backward(queue_, io.output, io.output_gradient,
                       op_.bias ? io.bias_gradient() : nullptr, io.workspace);
    run(Direction::weight_gradient,
        operands_with_input(io, io.working_weight_gradient, io.output_gradient));
    if (io.input_gradients[0] != nullptr) compute_input_gradient(io);
  }

 private:
  ConvProblem problem(Direction direction) const {
    return ConvProblem::of(op_, input_.shape, spec_.form, direction, queue_.precision,
                           deterministic_);
  }
  Index bytes_of(Nhwc tensor) const { return tensor.bytes(queue_.precision); }
  Index output_channels() const { return epilogue_.tensor.channels(); }
  const float* unread(const Operands& io) const {
    return reinterpret_cast<const float*>(io.workspace + vectors_);
  }
  bool pads_input() const {
    return !spec_.form.folds_pixels && cudnn_input_.shape != input_.padded();
  }

  // This serves the two directions that read the input, and pads that if need be.
  ConvOperands operands_with_input(const Operands& io, const void* weights,
                                   const void* output) const {
    ConvOperands operands{{io.inputs[0], weights, output}, io.workspace};
    if (spec_.form.folds_pixels) operands[ConvTensor::input] = io.saved;
    if (pads_input()) {
      shift_images(queue_, input_, io.inputs[0], cudnn_input_, io.workspace + padded_input_,
                   op_.window.rows.pad_before, op_.window.columns.pad_before);
      operands[ConvTensor::input] = io.workspace + padded_input_;
    }
    if (norm_) {
      const float* halves = norm_->saved(io, NormPart::half_scale_and_shift);
      operands[ConvTensor::scale] = halves;
      operands[ConvTensor::shift] = halves + input_.channels() / 2;
    }
    return operands;
  }

  void compute_input_gradient(const Operands& io) const {
    void* gradient = io.input_gradients[0];
    if (pads_input()) gradient = io.workspace + padded_input_;
    ConvOperands operands{{gradient, io.working_weights, io.output_gradient}, io.workspace};
    if (norm_) bind_norm(*norm_, io, operands);
    run(Direction::input_gradient, operands);
    if (pads_input()) {
      shift_images(queue_, cudnn_input_, gradient, input_, io.input_gradients[0],
                   -op_.window.rows.pad_before, -op_.window.columns.pad_before);
    } else if (norm_ && spec_.form.differentiates_input_norm) {
      correct_masked_gradient(queue_, *norm_, io);
    } else if (norm_) {
      differentiate_rectified_norm(queue_, *norm_, io);
    }
  }

  void bind_norm(const NormLayer& norm, const Operands& io, ConvOperands& operands) const {
    operands[ConvTensor::norm_input] = io.inputs[0];
    operands[ConvTensor::mean] = norm.saved(io, NormPart::mean);
    operands[ConvTensor::inverse_stddev] = norm.saved(io, NormPart::inverse_stddev);
    operands[ConvTensor::norm_weight] = norm.weight(io);
    operands[ConvTensor::norm_bias] = norm.bias(io);
    operands[ConvTensor::norm_weight_gradient] = norm.weight_gradient(io);
    operands[ConvTensor::norm_bias_gradient] = norm.bias_gradient(io);
    operands[ConvTensor::gradient_factor] = unread(io);
    operands[ConvTensor::input_factor] = unread(io) + input_.channels();
    operands[ConvTensor::gradient_offset] = unread(io) + 2 * input_.channels();
  }

  void run(Direction direction, const ConvOperands& operands) const {
    check(tuner_.plan_for(problem(direction)).run(tuner_.handle(), operands), "run a convolution");
  }

  Conv op_;
  KernelSpec spec_;
  Queue queue_;
  ConvTuner& tuner_;
  bool deterministic_;
  Nhwc input_;
  Nhwc cudnn_input_;
  Filters filters_;
  Epilogue epilogue_;
  std::optional<NormLayer> norm_;
  WorkspaceLayout workspace_;  // cuDNN's own workspace comes first.
  Index padded_input_ = 0;
  Index vectors_ = 0;  // It holds the bias's working copy, or what cuDNN writes and nothing reads.
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Conv& op, const KernelSpec& spec, Queue queue,
                                    ConvTuner& tuner, bool deterministic) {
  return std::make_unique<ConvKernel>(op, spec, queue, tuner, deterministic);
}

}  // namespace trainerd::inline kernels::cuda
