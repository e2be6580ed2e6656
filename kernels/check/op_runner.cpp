#include "kernels/check/op_runner.h"

#include <algorithm>
#include <array>
#include <deque>

#include "base/error.h"
#include "kernels/check/numbers.h"

namespace trainerd::inline kernels {
namespace {

using Bytes = std::vector<std::byte>;

constexpr Index kGuardBytes = kAlignmentBytes;
constexpr std::byte kCanary{0x5A};
constexpr std::byte kNaN{0xFF};  // These bytes make a NaN in every precision.

// The buffer lies between two guards. It starts as NaN, which spreads to whatever reads it early.
class GuardedBuffer {
 public:
  GuardedBuffer(const Backend& backend, Index bytes)
      : backend_(backend), size_(bytes), pages_(backend.allocate(bytes + 2 * kGuardBytes)) {
    write(Bytes(kGuardBytes, kCanary), -kGuardBytes);
    write(Bytes(kGuardBytes, kCanary), size_);
    poison();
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

  // A workspace may be far larger than a test's tensors, so it is filled by copies within itself.
  void poison() const {
    constexpr Index kSeedBytes = 64 << 10;
    write(Bytes(std::min(size_, kSeedBytes), kNaN));
    const std::span<std::byte> inside = whole().subspan(kGuardBytes, size_);
    for (Index done = kSeedBytes; done < size_; done *= 2) {
      backend_.copy(inside.first(std::min(done, size_ - done)), inside.subspan(done));
    }
  }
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

class TestBuffers {
 public:
  explicit TestBuffers(const Backend& backend) : backend_(backend) {}

  const GuardedBuffer& bytes(Index count) { return buffers_.emplace_back(backend_, count); }
  const GuardedBuffer& tensor(Shape shape) { return bytes(backend_.tensor_bytes(shape)); }

  template <class T>
  const GuardedBuffer& flat(const std::vector<T>& values) {
    const GuardedBuffer& buffer = bytes(std::ssize(values) * Index{sizeof(T)});
    buffer.write(values);
    return buffer;
  }

  const GuardedBuffer& tensor(Shape shape, const std::vector<float>& plain) {
    const GuardedBuffer& buffer = tensor(shape);
    backend_.import_tensor(shape, plain.data(), buffer.data());
    return buffer;
  }

  std::vector<float> plain(Shape shape, const GuardedBuffer& buffer) {
    std::vector<float> values(shape.size());
    backend_.export_tensor(shape, buffer.data(), values.data());
    const auto but_for_sign = [](std::uint16_t a, std::uint16_t b) {
      return ((a ^ b) << 1) % 0x10000 == 0;
    };
    if (!std::ranges::equal(tensor(shape, values).read<std::uint16_t>(),
                            buffer.read<std::uint16_t>(), but_for_sign)) {
      throw Failure("it leaves nonzero values in the padding of a tensor");
    }
    return values;
  }

  void check_guards() const {
    for (const GuardedBuffer& buffer : buffers_) {
      if (!buffer.is_intact()) throw Failure("it writes outside a buffer");
    }
  }

 private:
  const Backend& backend_;
  std::deque<GuardedBuffer> buffers_;
};

constexpr std::array kParameterNames{"weight", "bias", "mean", "variance"};

std::string input_name(std::size_t which) { return fmt::format("input{}", which); }

std::vector<float> times(float factor, std::vector<float> values) {
  for (float& value : values) value *= factor;
  return values;
}

// The result is null if the kernel reads the canonical weights.
std::unique_ptr<WeightConverter> bind_working_weights(const Backend& backend, const Needs& needs,
                                                      TestBuffers& buffers, Operands& io) {
  if (!needs.weights) return nullptr;
  const auto working_copy = [&] { return buffers.bytes(needs.weights->bytes).data<std::byte>(); };
  const WeightMemory memory{io.weight(), io.weight_gradient(), working_copy(), working_copy()};
  io.working_weights = memory.copies;
  io.working_weight_gradient = memory.gradients;
  WeightPlaces places{needs.weights->filters};
  if (needs.weights->has_gradient) places.gradient = 0;
  return backend.make_weight_converter({places}, memory, WeightLaunches::one_for_each_layer);
}

}  // namespace

Tensors random_operands(const OpCase& op) {
  Tensors operands;
  const auto add = [&](const std::string& name, Index count) -> std::vector<float>& {
    const Index stream = std::ssize(operands);
    return operands[name] = noise(count, stream);
  };
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    for (float& value : add(input_name(i), op.inputs[i].size())) value *= op.input_range;
  }
  add("output'", output_shape(op.op, op.inputs).size());
  const OpInfo info = describe(op.op, op.inputs);
  for (std::size_t i = 0; i < info.parameters.size(); ++i) {
    std::vector<float>& values = add(kParameterNames.at(i), info.parameters[i].size());
    if (i != BatchNorm::kVariance) continue;
    for (float& variance : values) variance += 1.5F;
  }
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
  const OpInfo info = describe(op.op, op.inputs);
  const Shape shape = info.output;
  const auto kernel =
      backend.prepare({op.op, op.inputs, shape, passes != Passes::inference, true, 3, op.form});
  const Needs needs = kernel->needs();
  const bool is_loss = info.element_type == ElementType::fp32;
  const Index classes = op.inputs.empty() ? 1 : op.inputs[0].c;

  TestBuffers buffers(backend);
  std::vector<Target> targets(shape.n);
  for (Index n = 0; n < shape.n; ++n) {
    const auto label = [&](Index i) { return static_cast<std::int32_t>(i % classes); };
    targets[n] =
        n % 2 == 0 ? Target{label(n * 4)} : Target{label(n * 4), 0.9F, label(n), 0.4F, 0.2F};
  }
  const GuardedBuffer& ranks = buffers.flat(std::vector<std::int32_t>(shape.n));
  SliceContext slice{
      11, 5, 2, 0.5F, buffers.flat(targets).data<Target>(), ranks.data<std::int32_t>()};
  if (std::holds_alternative<ElementwiseLoss>(op.op)) {
    slice.target_values = classes * classes;
    slice.target_rows = buffers.flat(noise(slice.target_values, 99)).data();
  }

  Operands io;
  std::vector<const GuardedBuffer*> inputs;
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    inputs.push_back(&buffers.tensor(op.inputs[i], operands.at(input_name(i))));
    io.inputs.push_back(inputs.back()->data());
  }
  const GuardedBuffer& output =
      is_loss ? buffers.bytes(shape.n * kFloatBytes) : buffers.tensor(shape);
  io.output = output.data();
  io.saved = buffers.bytes(needs.saved_bytes).data<std::byte>();
  io.workspace = buffers.bytes(needs.forward_workspace_bytes).data<std::byte>();

  std::map<std::string, const GuardedBuffer*> flat_results;
  for (std::size_t i = 0; i < info.parameters.size(); ++i) {
    const std::string name = kParameterNames.at(i);
    const ParameterSpec& spec = info.parameters[i];
    io.parameters.push_back(buffers.flat(operands.at(name)).data());
    const bool is_statistic = spec.role == ParameterRole::statistic;
    const bool is_written = spec.role != ParameterRole::constant &&
                            (is_statistic ? passes != Passes::inference : passes == Passes::both);
    const GuardedBuffer* sum = is_written ? &buffers.bytes(spec.size() * kFloatBytes) : nullptr;
    io.sums.push_back(is_written ? sum->data() : nullptr);
    if (is_written) flat_results[is_statistic ? "slice " + name : name + "'"] = sum;
  }
  const auto converter = bind_working_weights(backend, needs, buffers, io);
  if (converter) converter->make_working_copies();
  kernel->forward(io, slice);
  const std::vector<std::int32_t> label_ranks = ranks.read<std::int32_t>();
  Tensors results{{"output", is_loss ? output.read<float>() : buffers.plain(shape, output)},
                  {"ranks", {label_ranks.begin(), label_ranks.end()}}};

  if (passes == Passes::both) {
    if (needs.recomputes) {
      output.poison();
      io.workspace = nullptr;
      kernel->recompute(io, slice);
      if (buffers.plain(shape, output) != results["output"])
        throw Failure("its recomputed output differs from the first");
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!needs.backward_reads_inputs.contains(i)) inputs[i]->poison();
    }
    if (!needs.backward_reads_output) output.poison();
    std::vector<const GuardedBuffer*> gradients;
    for (const Shape input : op.inputs) {
      gradients.push_back(&buffers.tensor(input));
      io.input_gradients.push_back(gradients.back()->data());
    }
    const std::vector<float>& given = operands.at("output'");
    const bool in_two = needs.adds_second_gradient && op.has_two_readers;
    io.output_gradient =
        (is_loss ? buffers.flat(given) : buffers.tensor(shape, times(in_two ? 2 : 1, given)))
            .data();
    if (in_two) io.second_output_gradient = buffers.tensor(shape, times(-1, given)).data();
    io.workspace = buffers.bytes(needs.backward_workspace_bytes).data<std::byte>();
    if (op.keeps_factors) {
      const auto rows = [&](Shape of) {
        return buffers.bytes(of.n * backend.factor_row_bytes(of.with_samples(1))).data();
      };
      io.factors = {rows(op.inputs[0]), rows(shape)};
    }
    kernel->backward(io, slice);
    if (converter) converter->make_gradients_canonical({0, 1});
    if (io.factors)
      backend.multiply_factors({op.inputs[0], shape.c, io.factors}, io.weight_gradient());
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      results[input_name(i) + "'"] = buffers.plain(op.inputs[i], *gradients[i]);
    }
  }
  for (const auto& [name, buffer] : flat_results) results[name] = buffer->read<float>();
  buffers.check_guards();
  return results;
}

}  // namespace trainerd::inline kernels
