// This file is linked into a second trainerd, whose back end then makes one gradient 3% too large.
// That proves that the comparison with PyTorch can fail. $PLANTED_FAULT names the gradient, as in
// "conv weight" or "norm input". With "flipped bit", one weight changes its sign once, as it would
// in faulty memory.

#include <fmt/core.h>
#include <atomic>

#include "base/host.h"
#include "kernels/cpu/decorator.h"

namespace trainerd::inline kernels {
namespace {

std::string kind_of(const KernelSpec& spec) {
  if (const auto* conv = std::get_if<Conv>(&spec.op); conv != nullptr && conv->groups > 1)
    return conv->groups == spec.inputs[0].c ? "depthwise conv" : "grouped conv";
  if (const auto* norm = std::get_if<BatchNorm>(&spec.op)) {
    if (!norm->activation) return "norm";
    return fmt::format("norm with {}", Activation{*norm->activation}.describe(spec.inputs).kind);
  }
  return std::holds_alternative<Pool>(spec.op) ? "pool" : describe(spec.op, spec.inputs).kind;
}

class FaultyKernel final : public Kernel {
 public:
  FaultyKernel(const Backend& sound, const KernelSpec& spec)
      : sound_(sound.prepare(spec)),
        kind_(kind_of(spec)),
        parameters_(describe(spec.op, spec.inputs).parameters),
        output_size_(spec.output.size()),
        samples_(spec.output.n) {
    for (const Shape input : spec.inputs)
      input_sizes_.push_back(sound.tensor_bytes(input) / kFloatBytes);
  }

  Needs needs() const override { return sound_->needs(); }
  void forward(const Operands& at, const SliceContext& slice) override {
    sound_->forward(at, slice);
  }
  void recompute(const Operands& at, const SliceContext& slice) override {
    sound_->recompute(at, slice);
  }
  void backward(const Operands& at, const SliceContext& slice) override {
    sound_->backward(at, slice);
    if (at.factors) {
      spoil(" weight", at.factors.gradients, output_size_);
    } else if (!parameters_.empty()) {
      spoil(" weight", at.weight_gradient(), parameters_[0].size());
    }
    if (parameters_.size() > 1) spoil(" bias", at.bias_gradient(), parameters_[1].size());
    if (!input_sizes_.empty()) spoil(" input", at.input_gradients[0], input_sizes_[0]);
    if (input_sizes_.size() > 1) spoil(" second input", at.input_gradients[1], input_sizes_[1]);
    if (kind_ == "attention" && input_sizes_.size() == 1) spoil_packed(at.input_gradients[0]);
  }

 private:
  void spoil(const char* gradient, float* values, Index count) const {
    if (values == nullptr || environment("PLANTED_FAULT") != kind_ + gradient) return;
    for (Index i = 0; i < count; ++i) values[i] *= 1.03F;
  }

  // Each sample has its queries, keys and values in turn, since they are whole blocks of channels.
  void spoil_packed(float* gradient) const {
    const Index count = input_sizes_[0] / samples_ / 3;
    for (Index sample = 0, start = 0; sample < samples_; ++sample) {
      for (const char* part : {" queries", " keys", " values"}) {
        spoil(part, gradient + start, count);
        start += count;
      }
    }
  }

  std::unique_ptr<Kernel> sound_;
  std::string kind_;
  std::vector<ParameterSpec> parameters_;
  std::vector<Index> input_sizes_;
  Index output_size_;
  Index samples_;
};

class FaultyBackend final : public HostBackend {
 public:
  explicit FaultyBackend(std::unique_ptr<HostBackend> sound) : sound_(std::move(sound)) {}

  std::unique_ptr<Kernel> prepare(const KernelSpec& spec) const override {
    return std::make_unique<FaultyKernel>(*sound_, spec);
  }

  std::string description() const override { return sound_->description(); }
  std::optional<std::string> why_unsupported(const Op& op) const override {
    return sound_->why_unsupported(op);
  }
  Index tensor_bytes(Shape shape) const override { return sound_->tensor_bytes(shape); }
  void import_tensor(Shape shape, const float* plain, float* tensor) const override {
    sound_->import_tensor(shape, plain, tensor);
  }
  void export_tensor(Shape shape, const float* tensor, float* plain) const override {
    sound_->export_tensor(shape, tensor, plain);
  }
  void accumulate(std::span<const float> values, std::span<float> totals) const override {
    sound_->accumulate(values, totals);
  }
  bool all_finite(std::span<const float> values) const override {
    return sound_->all_finite(values);
  }
  void multiply_factors(const Factors& factors, float* gradient) const override {
    sound_->multiply_factors(factors, gradient);
  }
  void update_by_factors(const Update& update, const Factors& factors) const override {
    sound_->update_by_factors(update, factors);
  }
  void update(const Update& update) const override {
    constexpr int kFlippedUpdate = 25;
    if (update.count == 0) return;
    sound_->update(update);
    // The fault hits the model's first weight, which has the lowest address.
    float* first = first_weights_;
    while ((first == nullptr || update.weights < first) &&
           !first_weights_.compare_exchange_weak(first, update.weights)) {
    }
    if (update.weights == first && environment("PLANTED_FAULT") == "flipped bit" &&
        ++updates_ == kFlippedUpdate) {
      *first = -*first;
    }
  }

 private:
  std::unique_ptr<HostBackend> sound_;
  mutable std::atomic<float*> first_weights_ = nullptr;
  mutable std::atomic<int> updates_ = 0;
};

}  // namespace

std::unique_ptr<HostBackend> decorate_cpu_backend(std::unique_ptr<HostBackend> backend) {
  return std::make_unique<FaultyBackend>(std::move(backend));
}

}  // namespace trainerd::inline kernels
