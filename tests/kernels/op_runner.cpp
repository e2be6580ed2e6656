#include "tests/kernels/op_runner.h"

#include <hwy/targets.h>

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "base/memory.h"
#include "kernels/cpu/backend.h"
#include "tests/support/numbers.h"

namespace trainerd {
namespace {

constexpr Index kGuardLength = 64;
constexpr float kCanary = -12345;

// Floats between two guards. They start as NaN, which spreads to whatever reads them too soon.
class Guarded {
 public:
  explicit Guarded(Index length)
      : length_(length), pages_((length + 2 * kGuardLength) * kFloatBytes) {
    std::fill_n(pages_.as<float>().begin(), length + 2 * kGuardLength, kCanary);
    spoil();
  }

  float* data() const { return pages_.as<float>().data() + kGuardLength; }
  std::byte* bytes() const { return reinterpret_cast<std::byte*>(data()); }
  std::vector<float> values() const { return {data(), data() + length_}; }
  void spoil() const { std::fill_n(data(), length_, NAN); }
  bool is_intact() const {
    return std::count(data() - kGuardLength, data(), kCanary) == kGuardLength &&
           std::count(data() + length_, data() + length_ + kGuardLength, kCanary) == kGuardLength;
  }

 private:
  Index length_;
  Pages pages_;
};

class Bench {
 public:
  explicit Bench(const Backend& backend) : backend_(backend) {}

  const Guarded& floats(Index count) { return buffers_.emplace_back(count); }
  const Guarded& bytes(Index count) { return floats(ceil_div(count, kFloatBytes)); }
  const Guarded& tensor(Shape shape) { return bytes(backend_.tensor_bytes(shape)); }

  const Guarded& tensor(Shape shape, const std::vector<float>& plain) {
    const Guarded& buffer = tensor(shape);
    backend_.import_tensor(shape, plain.data(), buffer.data());
    return buffer;
  }

  std::vector<float> plain(Shape shape, const Guarded& buffer) {
    std::vector<float> values(shape.size());
    backend_.export_tensor(shape, buffer.data(), values.data());
    ensure(tensor(shape, values).values() == buffer.values(), "no NaN, and zeros in the padding");
    return values;
  }

  void check_guards() const {
    for (const Guarded& buffer : buffers_) ensure(buffer.is_intact(), "writes stay inside buffers");
  }

 private:
  const Backend& backend_;
  std::deque<Guarded> buffers_;
};

std::string input_name(std::size_t which) { return fmt::format("input{}", which); }

}  // namespace

Tensors random_operands(const OpCase& op) {
  Tensors operands;
  const auto add = [&](const std::string& name, Index count) -> std::vector<float>& {
    const Index stream = std::ssize(operands);
    return operands[name] = noise(count, stream);
  };
  for (std::size_t i = 0; i < op.inputs.size(); ++i) add(input_name(i), op.inputs[i].size());
  add("output'", output_shape(op.op, op.inputs).size());
  const ParameterSizes sizes = parameter_sizes(op.op, op.inputs[0]);
  add("weight", sizes.weight);
  add("bias", sizes.bias);
  add("mean", sizes.bias);
  for (float& variance : add("variance", sizes.bias)) variance += 1.5F;
  return operands;
}

Tensors run_op(const Backend& backend, const OpCase& op, const Tensors& operands, Passes passes) {
  const Shape shape = output_shape(op.op, op.inputs);
  const auto kernel =
      backend.prepare({op.op, op.inputs, shape, passes != Passes::inference, true, 3});
  const Needs needs = kernel->needs();
  std::vector<std::int32_t> labels(shape.n);
  std::vector<std::int32_t> ranks(shape.n);
  for (Index n = 0; n < shape.n; ++n) labels[n] = static_cast<std::int32_t>(n * 4 % op.inputs[0].c);
  const SliceContext slice{11, 5, 2, 0.5F, labels.data(), ranks.data()};

  Bench bench(backend);
  Operands at;
  std::vector<const Guarded*> inputs;
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    inputs.push_back(&bench.tensor(op.inputs[i], operands.at(input_name(i))));
    at.inputs.push_back(inputs.back()->data());
  }
  const Guarded& output = bench.tensor(shape);
  at.output = output.data();
  at.weight = operands.at("weight").data();
  at.bias = operands.at("bias").data();
  at.running_mean = operands.at("mean").data();
  at.running_variance = operands.at("variance").data();
  at.saved = bench.bytes(needs.saved_bytes).bytes();
  at.workspace = bench.bytes(needs.forward_workspace_bytes).bytes();

  std::map<std::string, const Guarded*> flat_results;
  const auto flat_result = [&](const char* name, const char* like) -> float* {
    const Index count = std::ssize(operands.at(like));
    return count == 0 ? nullptr : (flat_results[name] = &bench.floats(count))->data();
  };
  const auto* norm = std::get_if<BatchNorm>(&op.op);
  if (norm != nullptr && passes != Passes::inference) {
    at.slice_mean = flat_result("slice mean", "mean");
    at.slice_variance = flat_result("slice variance", "variance");
  }
  kernel->forward(at, slice);
  Tensors results{{"output", bench.plain(shape, output)}, {"ranks", {ranks.begin(), ranks.end()}}};

  if (passes == Passes::both) {
    for (std::size_t i = needs.backward_reads_input ? 1 : 0; i < inputs.size(); ++i)
      inputs[i]->spoil();
    if (!needs.backward_reads_output) output.spoil();
    std::vector<const Guarded*> gradients;
    for (const Shape input : op.inputs) {
      gradients.push_back(&bench.tensor(input));
      at.input_gradients.push_back(gradients.back()->data());
    }
    at.output_gradient = bench.tensor(shape, operands.at("output'")).data();
    at.workspace = bench.bytes(needs.backward_workspace_bytes).bytes();
    at.bias_gradient = flat_result("bias'", "bias");
    if (norm == nullptr || norm->learn_scale) at.weight_gradient = flat_result("weight'", "weight");
    kernel->backward(at, slice);
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      results[input_name(i) + "'"] = bench.plain(op.inputs[i], *gradients[i]);
    }
  }
  for (const auto& [name, buffer] : flat_results) results[name] = buffer->values();
  bench.check_guards();
  return results;
}

std::vector<std::unique_ptr<Backend>> cpu_backends(int threads, bool deterministic) {
  std::vector<std::unique_ptr<Backend>> backends;
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    backends.push_back(make_cpu_backend({threads, deterministic}));
  }
  hwy::SetSupportedTargetsForTest(0);
  return backends;
}

}  // namespace trainerd
