// Linked into a second trainerd, whose back end makes one gradient 3% too large. PLANTED_FAULT
// names it, as in "conv weight" or "norm input". That proves the comparison with PyTorch can fail.
// With "flipped bit", one weight changes its sign once, as in faulty memory.

#include <atomic>

#include "base/host.h"
#include "kernels/cpu/backend.h"

namespace trainerd {
namespace {

std::string kind_of(const Op& op) {
  if (std::holds_alternative<Conv>(op)) return "conv";
  if (std::holds_alternative<Dense>(op)) return "dense";
  if (std::holds_alternative<BatchNorm>(op)) return "norm";
  return std::holds_alternative<Pool>(op) ? "pool" : "other";
}

class FaultyKernel final : public Kernel {
 public:
  FaultyKernel(const Backend& sound, const KernelSpec& spec)
      : sound_(sound.prepare(spec)),
        kind_(kind_of(spec.op)),
        sizes_(parameter_sizes(spec.op, spec.inputs[0])),
        input_size_(sound.tensor_bytes(spec.inputs[0]) / kFloatBytes),
        output_size_(spec.output.size()) {}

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
    } else {
      spoil(" weight", at.weight_gradient, sizes_.weight);
    }
    spoil(" bias", at.bias_gradient, sizes_.bias);
    spoil(" input", at.input_gradients[0], input_size_);
  }

 private:
  void spoil(const char* gradient, float* values, Index count) const {
    if (values == nullptr || environment("PLANTED_FAULT") != kind_ + gradient) return;
    for (Index i = 0; i < count; ++i) values[i] *= 1.03F;
  }

  std::unique_ptr<Kernel> sound_;
  std::string kind_;
  ParameterSizes sizes_;
  Index input_size_;
  Index output_size_;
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
    // Of the first weights, whose address is the lowest.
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

// The linker's --wrap sends calls of make_cpu_backend here.
std::unique_ptr<HostBackend> make_sound_backend(const CpuOptions& options) asm("__real_" WRAPPED);
std::unique_ptr<HostBackend> make_faulty_backend(const CpuOptions& options) asm("__wrap_" WRAPPED);

std::unique_ptr<HostBackend> make_faulty_backend(const CpuOptions& options) {
  return std::make_unique<FaultyBackend>(make_sound_backend(options));
}

}  // namespace trainerd
