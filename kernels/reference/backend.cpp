#include "kernels/reference/backend.h"

#include <algorithm>
#include <cmath>

#include "kernels/reference/ops.h"

namespace trainerd::inline kernels {
namespace {

// This returns what the rule subtracts from weight i.
float step_of(const Update& u, Index i) {
  const float g = u.gradients[i] + u.weight_decay * u.weights[i];
  if (u.rule == UpdateRule::sgd) return u.learning_rate * g;
  float& m = u.moments[i];
  if (u.rule == UpdateRule::momentum || u.rule == UpdateRule::nesterov) {
    m = u.momentum * m + g;
    return u.learning_rate * (u.rule == UpdateRule::nesterov ? g + u.momentum * m : m);
  }
  float& s = u.squares[i];
  s = u.decay * s + (1 - u.decay) * g * g;
  if (u.rule == UpdateRule::rmsprop) {
    m = u.momentum * m + u.learning_rate * g / std::sqrt(s + u.epsilon);
    return m;
  }
  m = u.momentum * m + (1 - u.momentum) * g;
  return u.learning_rate * m / (std::sqrt(s) + u.epsilon);
}

class ReferenceKernel final : public Kernel {
 public:
  explicit ReferenceKernel(KernelSpec spec) : spec_(std::move(spec)) {}

  Needs needs() const override {
    return {.backward_reads_inputs = kAllInputs, .backward_reads_output = true};
  }
  void forward(const Operands& io, const SliceContext& slice) override {
    std::visit(
        [&](const auto& op) {
          reference::forward(op, reference::Call{spec_, io, slice});
        },
        spec_.op);
  }
  void backward(const Operands& io, const SliceContext& slice) override {
    std::visit(
        [&](const auto& op) {
          reference::backward(op, reference::Call{spec_, io, slice});
        },
        spec_.op);
  }

 private:
  KernelSpec spec_;
};

class ReferenceBackend final : public HostBackend {
 public:
  std::string description() const override { return "reference"; }
  std::optional<std::string> why_unsupported(const Op& /*op*/) const override { return {}; }
  Index tensor_bytes(Shape shape) const override { return shape.size() * kFloatBytes; }

  std::unique_ptr<Kernel> prepare(const KernelSpec& spec) const override {
    return make_reference_kernel(spec);
  }
  void import_tensor(Shape shape, const float* plain, float* tensor) const override {
    std::copy_n(plain, shape.size(), tensor);
  }
  void export_tensor(Shape shape, const float* tensor, float* plain) const override {
    std::copy_n(tensor, shape.size(), plain);
  }
  void accumulate(std::span<const float> values, std::span<float> totals) const override {
    for (std::size_t i = 0; i < values.size(); ++i) totals[i] += values[i];
  }
  bool all_finite(std::span<const float> values) const override {
    return std::all_of(values.begin(), values.end(), [](float v) { return std::isfinite(v); });
  }
  void update(const Update& update) const override {
    for (Index i = 0; i < update.count; ++i) update.weights[i] -= step_of(update, i);
  }
  void multiply_factors(const Factors& factors, float* gradient) const override {
    const Index features = factors.input.sample_size();
    for (Index i = 0; i < factors.units * features; ++i) {
      gradient[i] = 0;
      for (Index n = 0; n < factors.input.n; ++n) {
        gradient[i] += factors.rows.gradients[n * factors.units + i / features] *
                       factors.rows.inputs[n * features + i % features];
      }
    }
  }
  void update_by_factors(const Update& given, const Factors& factors) const override {
    std::vector<float> gradient(given.count);
    multiply_factors(factors, gradient.data());
    Update whole = given;
    whole.gradients = gradient.data();
    update(whole);
  }
};

}  // namespace

std::unique_ptr<Kernel> make_reference_kernel(const KernelSpec& spec) {
  return std::make_unique<ReferenceKernel>(spec);
}

std::unique_ptr<HostBackend> make_reference_backend() {
  return std::make_unique<ReferenceBackend>();
}

}  // namespace trainerd::inline kernels
