#include "kernels/check/op_runner.h"

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "kernels/check/numbers.h"

namespace trainerd {
namespace {

using Bytes = std::vector<std::byte>;

constexpr Index kGuardBytes = kAlignmentBytes;
constexpr std::byte kCanary{0x5A};
constexpr std::byte kNaN{0xFF};  // In every precision.

// A back end's memory between two guards. It starts as NaN, which spreads to what reads it too
// soon.
class Guarded {
 public:
  Guarded(const Backend& backend, Index bytes)
      : backend_(backend), size_(bytes), pages_(backend.allocate(bytes + 2 * kGuardBytes)) {
    write(Bytes(kGuardBytes, kCanary), -kGuardBytes);
    write(Bytes(kGuardBytes, kCanary), size_);
    spoil();
  }

  template <class T = float>
  T* data() const {
    return reinterpret_cast<T*>(&pages_.as<std::byte>()[kGuardBytes]);
  }

  template <class T>
  void write(const std::vector<T>& values, Index offset = 0) const {
    backend_.copy(std::as_bytes(std::span(values)), whole().subspan(kGuardBytes + offset));
    backend_.finish();
  }
  template <class T>
  std::vector<T> read() const {
    return read<T>({0, size_});
  }

  void spoil() const { write(Bytes(size_, kNaN)); }
  bool is_intact() const {
    const Bytes guard(kGuardBytes, kCanary);
    return read<std::byte>({-kGuardBytes, 0}) == guard &&
           read<std::byte>({size_, size_ + kGuardBytes}) == guard;
  }

 private:
  std::span<std::byte> whole() const { return pages_.as<std::byte>(); }

  template <class T>
  std::vector<T> read(Range bytes) const {
    std::vector<T> values(bytes.size() / sizeof(T));
    backend_.copy(whole().subspan(kGuardBytes + bytes.begin, bytes.size()),
                  std::as_writable_bytes(std::span(values)));
    backend_.finish();
    return values;
  }

  const Backend& backend_;
  Index size_;
  Pages pages_;
};

class Bench {
 public:
  explicit Bench(const Backend& backend) : backend_(backend) {}

  const Guarded& bytes(Index count) { return buffers_.emplace_back(backend_, count); }
  const Guarded& tensor(Shape shape) { return bytes(backend_.tensor_bytes(shape)); }

  template <class T>
  const Guarded& flat(const std::vector<T>& values) {
    const Guarded& buffer = bytes(std::ssize(values) * Index{sizeof(T)});
    buffer.write(values);
    return buffer;
  }

  const Guarded& tensor(Shape shape, const std::vector<float>& plain) {
    const Guarded& buffer = tensor(shape);
    backend_.import_tensor(shape, plain.data(), buffer.data());
    return buffer;
  }

  std::vector<float> plain(Shape shape, const Guarded& buffer) {
    std::vector<float> values(shape.size());
    backend_.export_tensor(shape, buffer.data(), values.data());
    const auto but_for_sign = [](std::uint16_t a, std::uint16_t b) {
      return ((a ^ b) << 1) % 0x10000 == 0;
    };
    if (!std::ranges::equal(tensor(shape, values).read<std::uint16_t>(),
                            buffer.read<std::uint16_t>(), but_for_sign)) {
      throw Failure("it leaves more than zeros in the padding of a tensor");
    }
    return values;
  }

  void check_guards() const {
    for (const Guarded& buffer : buffers_) {
      if (!buffer.is_intact()) throw Failure("it writes outside a buffer");
    }
  }

 private:
  const Backend& backend_;
  std::deque<Guarded> buffers_;
};

std::string input_name(std::size_t which) { return fmt::format("input{}", which); }

// Two exact parts of a gradient, for a kernel that adds a second one.
std::vector<float> times(float factor, std::vector<float> values) {
  for (float& value : values) value *= factor;
  return values;
}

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

// Products are multiples of 1/64, so a bias that is an odd multiple of 1/128 never cancels them.
Tensors coarse_operands(const OpCase& op) {
  Tensors operands = random_operands(op);
  for (auto& [name, values] : operands) {
    for (float& value : values) value = std::floor(value * 8) / 8 + (name == "bias" ? 0x1p-7F : 0);
  }
  return operands;
}

Tensors run_op(const Backend& backend, const OpCase& op, const Tensors& operands, Passes passes) {
  const Shape shape = output_shape(op.op, op.inputs);
  const auto kernel =
      backend.prepare({op.op, op.inputs, shape, passes != Passes::inference, true, 3});
  const Needs needs = kernel->needs();
  const bool is_loss = std::holds_alternative<SoftmaxCrossEntropy>(op.op);

  Bench bench(backend);
  std::vector<Target> targets(shape.n);
  for (Index n = 0; n < shape.n; ++n) {
    const auto label = [&](Index i) { return static_cast<std::int32_t>(i % op.inputs[0].c); };
    targets[n] =
        n % 2 == 0 ? Target{label(n * 4)} : Target{label(n * 4), 0.9F, label(n), 0.4F, 0.2F};
  }
  const Guarded& ranks = bench.flat(std::vector<std::int32_t>(shape.n));
  const SliceContext slice{
      11, 5, 2, 0.5F, bench.flat(targets).data<Target>(), ranks.data<std::int32_t>()};

  Operands at;
  std::vector<const Guarded*> inputs;
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    inputs.push_back(&bench.tensor(op.inputs[i], operands.at(input_name(i))));
    at.inputs.push_back(inputs.back()->data());
  }
  const Guarded& output = is_loss ? bench.bytes(shape.n * kFloatBytes) : bench.tensor(shape);
  at.output = output.data();
  at.weight = bench.flat(operands.at("weight")).data();
  if (!operands.at("bias").empty()) at.bias = bench.flat(operands.at("bias")).data();
  at.running_mean = bench.flat(operands.at("mean")).data();
  at.running_variance = bench.flat(operands.at("variance")).data();
  at.saved = bench.bytes(needs.saved_bytes).data<std::byte>();
  at.workspace = bench.bytes(needs.forward_workspace_bytes).data<std::byte>();

  std::map<std::string, const Guarded*> flat_results;
  const auto flat_result = [&](const char* name, const char* like) -> float* {
    const Index bytes = std::ssize(operands.at(like)) * kFloatBytes;
    return bytes == 0 ? nullptr : (flat_results[name] = &bench.bytes(bytes))->data();
  };
  const auto* norm = std::get_if<BatchNorm>(&op.op);
  if (norm != nullptr && passes != Passes::inference) {
    at.slice_mean = flat_result("slice mean", "mean");
    at.slice_variance = flat_result("slice variance", "variance");
  }
  kernel->forward(at, slice);
  const std::vector<std::int32_t> label_ranks = ranks.read<std::int32_t>();
  Tensors results{{"output", is_loss ? output.read<float>() : bench.plain(shape, output)},
                  {"ranks", {label_ranks.begin(), label_ranks.end()}}};

  if (passes == Passes::both) {
    if (needs.recomputes) {
      output.spoil();
      at.workspace = nullptr;
      kernel->recompute(at, slice);
      if (bench.plain(shape, output) != results["output"])
        throw Failure("it recomputes another output");
    }
    for (std::size_t i = needs.backward_reads_input ? 1 : 0; i < inputs.size(); ++i) {
      inputs[i]->spoil();
    }
    if (!needs.backward_reads_output) output.spoil();
    std::vector<const Guarded*> gradients;
    for (const Shape input : op.inputs) {
      gradients.push_back(&bench.tensor(input));
      at.input_gradients.push_back(gradients.back()->data());
    }
    const std::vector<float>& given = operands.at("output'");
    const bool in_two = needs.adds_second_gradient && op.has_two_readers;
    at.output_gradient =
        (is_loss ? bench.flat(given) : bench.tensor(shape, times(in_two ? 2 : 1, given))).data();
    if (in_two) at.second_output_gradient = bench.tensor(shape, times(-1, given)).data();
    at.workspace = bench.bytes(needs.backward_workspace_bytes).data<std::byte>();
    at.bias_gradient = flat_result("bias'", "bias");
    if (norm == nullptr || norm->learn_scale) at.weight_gradient = flat_result("weight'", "weight");
    if (op.keeps_factors) {
      const auto rows = [&](Shape of) {
        return bench.bytes(of.n * backend.factor_row_bytes(of.with_samples(1))).data();
      };
      at.factors = {rows(op.inputs[0]), rows(shape)};
    }
    kernel->backward(at, slice);
    if (at.factors)
      backend.multiply_factors({op.inputs[0], shape.c, at.factors}, at.weight_gradient);
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      results[input_name(i) + "'"] = bench.plain(op.inputs[i], *gradients[i]);
    }
  }
  for (const auto& [name, buffer] : flat_results) results[name] = buffer->read<float>();
  bench.check_guards();
  return results;
}

}  // namespace trainerd
