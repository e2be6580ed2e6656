#include "tests/gpu/rounding_reference.h"

#include <fmt/core.h>

#include "kernels/check/numbers.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/with_type.h"

namespace trainerd {

class RoundingReference::Recorder final : public Kernel {
 public:
  Recorder(RoundingReference& owner, const Backend& gpu, FusedNode node, Index samples,
           std::unique_ptr<Kernel> kernel)
      : owner_(owner),
        gpu_(gpu),
        node_(std::move(node)),
        samples_(samples),
        kernel_(std::move(kernel)) {}

  Needs needs() const override { return kernel_->needs(); }
  void forward(const Operands& io, const SliceContext& slice) override {
    kernel_->forward(io, slice);
    if (node_.output != owner_.model_.outputs.at("loss")) record(slice, node_.output, io.output);
    if (node_.side_output) record(slice, *node_.side_output, io.side_output);
  }
  void backward(const Operands& io, const SliceContext& slice) override {
    kernel_->backward(io, slice);
  }

 private:
  void record(const SliceContext& slice, Value value, const float* tensor) const {
    const Shape shape = owner_.model_.shapes[value].with_samples(samples_);
    std::vector<float>& values =
        owner_.recorded_[{slice.step, slice.first_sample, samples_, value}];
    values.resize(shape.size());
    gpu_.export_tensor(shape, tensor, values.data());
  }

  RoundingReference& owner_;
  const Backend& gpu_;
  FusedNode node_;
  Index samples_;
  std::unique_ptr<Kernel> kernel_;
};

class RoundingReference::Follower final : public Kernel {
 public:
  Follower(RoundingReference& owner, const Node& node, Index samples,
           std::unique_ptr<Kernel> kernel)
      : owner_(owner), node_(node), samples_(samples), kernel_(std::move(kernel)) {}

  Needs needs() const override { return kernel_->needs(); }

  void forward(const Operands& io, const SliceContext& slice) override {
    if (!node_.inputs.empty() && node_.inputs[0] == kImages)
      round(tensor(kImages, const_cast<float*>(io.inputs[0])));
    kernel_->forward(with_working_weights(io), slice);
    if (is_loss()) return;
    const std::span<float> output = tensor(node_.output, io.output);
    round(output);
    const auto found =
        owner_.recorded_.find({slice.step, slice.first_sample, samples_, node_.output});
    if (found == owner_.recorded_.end()) return;
    double& worst = owner_.output_errors_[fmt::format("layer {} {}", node_.output, node_.name)];
    const double error = distance(found->second, output) / (norm(output) + 1e-30);
    if (!(error <= worst)) worst = error;
    std::ranges::copy(found->second, output.begin());
  }

  void backward(const Operands& io, const SliceContext& slice) override {
    if (!is_loss()) round(tensor(node_.output, io.output_gradient), kLossScale);
    kernel_->backward(with_working_weights(io), slice);
    for (std::size_t i = 0; i < node_.inputs.size(); ++i) {
      if (io.input_gradients[i] != nullptr)
        round(tensor(node_.inputs[i], io.input_gradients[i]), kLossScale);
    }
    const auto* conv = std::get_if<Conv>(&node_.op);
    if (conv != nullptr && !conv->is_depthwise(owner_.model_.shapes[node_.inputs[0]]))
      round({io.weight_gradient(), weights_.size()}, kLossScale);
  }

 private:
  static constexpr float kLossScale = 256;  // It keeps gradients above fp16's subnormals.

  bool is_loss() const { return node_.output == owner_.model_.outputs.at("loss"); }
  std::span<float> tensor(Value value, float* data) const {
    return {data, static_cast<std::size_t>(owner_.model_.shapes[value].size() * samples_)};
  }
  void round(std::span<float> values, float scale = 1) const {
    cuda::with_type(owner_.precision_, [&]<class T>(T /*type*/) {
      for (float& value : values) value = static_cast<float>(T(value * scale)) / scale;
    });
  }
  Operands with_working_weights(Operands io) {
    if (node_.parameters.empty()) return io;
    const Parameter& weight = owner_.model_.tensors[node_.parameters[0]];
    if (weight.role != ParameterRole::weight) return io;
    weights_.assign(io.weight(), io.weight() + weight.size());
    round(weights_);
    io.parameters[0] = weights_.data();
    return io;
  }

  RoundingReference& owner_;
  const Node& node_;
  Index samples_;
  std::unique_ptr<Kernel> kernel_;
  std::vector<float> weights_;
};

void RoundingReference::record(const Backend& gpu, train::Plans& plans) {
  for (auto& [key, plan] : plans) {
    for (std::size_t i = 0; i < plan.kernels.size(); ++i) {
      plan.kernels[i] = std::make_unique<Recorder>(*this, gpu, plan.graph.nodes[i], plan.samples,
                                                   std::move(plan.kernels[i]));
    }
  }
}

void RoundingReference::follow(train::Plans& plans) {
  for (auto& [key, plan] : plans) {
    for (std::size_t i = 0; i < plan.kernels.size(); ++i) {
      plan.kernels[i] = std::make_unique<Follower>(*this, model_.nodes[plan.graph.nodes[i].node],
                                                   plan.samples, std::move(plan.kernels[i]));
    }
  }
}

}  // namespace trainerd
