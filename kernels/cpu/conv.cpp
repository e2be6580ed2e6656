#include "kernels/cpu/channel_sums.h"
#include "kernels/cpu/conv_pass.h"

namespace trainerd::cpu {
namespace {

// Forward, oneDNN applies the bias and the ReLU while the sums are still in registers.
class ConvKernel final : public Kernel {
 public:
  ConvKernel(const Conv& op, const Setup& setup)
      : relu_(op.relu), setup_(setup), forward_(op, Direction::forward, setup) {
    if (!setup.spec.training) return;
    weights_.emplace(op, Direction::backward_weights, setup);
    if (setup.spec.input_gradient) data_.emplace(op, Direction::backward_data, setup);
  }

  Needs needs() const override {
    return {.forward_workspace_bytes = forward_.workspace_bytes(),
            .backward_workspace_bytes = std::max({channel_sums_bytes(setup_.output()),
                                                  weights_ ? weights_->workspace_bytes() : 0,
                                                  data_ ? data_->workspace_bytes() : 0}),
            .backward_reads_input = true,
            .backward_reads_output = relu_};
  }

  void forward(const Operands& at, const SliceContext& /*slice*/) override {
    forward_.run(at.inputs[0], at.weight, at.output, at.bias, at.workspace);
  }

  void backward(const Operands& at, const SliceContext& /*slice*/) override {
    bias_relu_backward(setup_, relu_, at);
    weights_->run(at.inputs[0], at.weight_gradient, at.output_gradient, nullptr, at.workspace);
    if (data_) {
      data_->run(at.input_gradients[0], at.weight, at.output_gradient, nullptr, at.workspace);
    }
  }

 private:
  bool relu_;
  Setup setup_;
  ConvPass forward_;
  std::optional<ConvPass> weights_;
  std::optional<ConvPass> data_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Conv& op, const Setup& setup) {
  return std::make_unique<ConvKernel>(op, setup);
}

}  // namespace trainerd::cpu
