// The shipped kernels in the emulator, against the reference.

#include "tests/gpu/emulator/cuda_on_host.h"
// The rest comes after that.
#include <sys/wait.h>
#include <unistd.h>

#include "data/image/input_transform.h"
#include "data/image/resize.h"
#include "data/loading/synthetic.h"
#include "kernels/check/device_suite.h"
#include "kernels/check/numbers.h"
#include "kernels/check/op_suite.h"
#include "kernels/cuda/conv_problem.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"
#include "tests/gpu/doubles/machine.h"
#include "tests/gpu/open_device.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace trainerd {
namespace {

void check_suite(Precision precision) {
  for (const bool backwards : {true, false}) {
    emulator::options().last_thread_first = backwards;
    CHECK_NONE(device_mismatches(*open_device(precision, backwards), precision));
  }
}

// Its 33 rows of blocks make two groups of partial sums, and its 33 columns two columns of blocks.
const OpCase kTotalledInGroups{.name = "layer norm with totals in the last block",
                               .op = LayerNorm{},
                               .inputs = {{1, 257, 7700, 1}},
                               .form = {.totals_in_last_block = true}};

// It lacks its bounds check.
__global__ void fill(cuda::Out<float> values, bool through_view) {
  (through_view ? values[cuda::thread_index()] : values.data[cuda::thread_index()]) = 1;
}

void run_unbounded_fill(const cuda::CudaDevice& device, std::span<float> values,
                        bool through_view) {
  cuda::launch({device.stream()}, fill, cuda::Grid::of(std::ssize(values)),
               {values.data(), std::ssize(values)}, through_view);
  device.finish();
}

// What the work writes to standard error, if it ends the process.
template <class Work>
std::string last_words_of(const Work& work) {
  const Scratch scratch;
  const Path log = scratch.path() / "log";
  if (fork() == 0) {
    dup2(File::for_rewriting(log).descriptor(), STDERR_FILENO);
    for (const int fatal : {SIGABRT, SIGSEGV}) signal(fatal, SIG_DFL);
    work();
    _exit(0);
  }
  int status = 0;
  wait(&status);
  return status != 0 ? "died: " + read_text(log, 1 << 20) : "survived";
}

}  // namespace

TEST_CASE("every GPU kernel agrees with the reference in fp32") { check_suite(Precision::fp32); }
TEST_CASE("every GPU kernel agrees with the reference in tf32") { check_suite(Precision::tf32); }
TEST_CASE("every GPU kernel agrees with the reference in bf16") { check_suite(Precision::bf16); }
TEST_CASE("every GPU kernel agrees with the reference in fp16") { check_suite(Precision::fp16); }

TEST_CASE("in fp32 the GPU is as close to the reference as the CPU") {
  const auto device = open_device();
  for (const OpCase& op : op_cases()) {
    CHECK_NONE(op_mismatches(*device, op, random_operands(op), 1e-5));
  }
}

TEST_CASE("forms that only rearrange a kernel agree with the reference") {
  const auto device = open_device();
  std::vector<OpCase> cases{kTotalledInGroups};
  for (OpCase op : op_cases()) {
    const auto* conv = std::get_if<Conv>(&op.op);
    const auto* dense = std::get_if<TokenDense>(&op.op);
    op.form = {.library_adds_bias = conv != nullptr
                                        ? conv->bias && !conv->is_depthwise(op.inputs[0])
                                        : dense != nullptr && dense->bias,
               .walks_backwards = true,
               .totals_in_last_block = true};
    if (!describe(op.op, op.inputs).parameters.empty()) cases.push_back(op);
  }
  for (const bool backwards : {true, false}) {
    emulator::options().last_thread_first = backwards;
    for (const OpCase& op : cases)
      CHECK_NONE(op_mismatches(*device, op, random_operands(op), 1e-5));
  }
}

TEST_CASE("a NaN passes through the ReLU that cuDNN applies") {
  const OpCase op{.name = "conv",
                  .op = Conv{8, {}, 1, true, true},
                  .inputs = {{1, 8, 2, 2}},
                  .form = {.library_adds_bias = true}};
  Tensors operands = random_operands(op);
  operands["input0"][0] = NAN;
  CHECK(std::isnan(run_op(*open_device(), op, operands, Passes::forward).at("output")[0]));
}

TEST_CASE("batch statistics survive a mean far above the deviation") {
  const OpCase op{"batch norm", BatchNorm{}, {{4, 8, 20, 20}}};
  Tensors operands = random_operands(op);
  for (float& value : operands["input0"]) value += 1000;
  CHECK_NONE(op_mismatches(*open_device(), op, operands, 1e-3));
}

TEST_CASE("layer norm on the GPU survives a mean far above the deviation") {
  const OpCase op{"layer norm", LayerNorm{}, {{2, 1100, 3, 1}}};
  Tensors operands = random_operands(op);
  for (float& value : operands["input0"]) value += 1000;
  CHECK_NONE(op_mismatches(*open_device(), op, operands, 1e-3));
}

TEST_CASE("attention on the GPU survives scores whose exponentials overflow") {
  const OpCase op{"attention", Attention{1, 40}, {{1, 24, 70, 1}}};
  CHECK_NONE(op_mismatches(*open_device(), op, random_operands(op), 1e-3));
}

TEST_CASE("attention's memory on the GPU grows linearly with the tokens") {
  constexpr Index kTokens = 4096;
  const Needs needs =
      open_device()->prepare({Attention{1}, {{1, 192, kTokens, 1}}, {1, 64, kTokens, 1}})->needs();
  CHECK(needs.saved_bytes + needs.forward_workspace_bytes + needs.backward_workspace_bytes <=
        2 * kTokens * kFloatBytes);
}

TEST_CASE("a NaN passes through the GPU's activations, layer norm and attention") {
  const auto device = open_device();
  for (const OpCase& op : small_op_cases()) {
    if (!std::holds_alternative<Activation>(op.op) && !std::holds_alternative<LayerNorm>(op.op) &&
        !std::holds_alternative<Attention>(op.op)) {
      continue;
    }
    INFO(op.name);
    Tensors operands = random_operands(op);
    operands["input0"][0] = NAN;
    CHECK(std::isnan(run_op(*device, op, operands, Passes::forward).at("output")[0]));
  }
}

TEST_CASE("cuDNN gets a grouped convolution's groups, merged only to fill packs") {
  const auto groups_for = [](Index channels, Index filters, Index groups) {
    return cuda::ConvProblem::of({filters, {}, groups}, {1, channels}, {}, cuda::Direction::forward,
                                 Precision::bf16, false)
        .groups;
  };
  CHECK(groups_for(256, 256, 32) == 32);
  CHECK(groups_for(104, 104, 13) == 13);
  CHECK(groups_for(128, 128, 32) == 16);
  CHECK(groups_for(64, 128, 64) == 8);
  CHECK(groups_for(60, 60, 3) == 1);
}

TEST_CASE("the suite fails when any one barrier is missing") {
  const auto mismatches = [](bool last_thread_first) {
    emulator::options().last_thread_first = last_thread_first;
    gpu_double::sticky_error() = cudaSuccess;
    const auto device = open_device();
    std::size_t found = flat_mismatches(*device).size();
    for (const OpCase& op :
         {OpCase{"batch norm", BatchNorm{}, {{3, 11, 5, 7}}},
          OpCase{"attention", Attention{1}, {{1, 24, 20, 1}}}, kTotalledInGroups}) {
      found += op_mismatches(*device, op, coarse_operands(op), 1e-4).size();
    }
    return found;
  };
  REQUIRE(mismatches(false) + mismatches(true) == 0);
  const std::set<std::string> sites = emulator::barrier_sites();
  CHECK(sites.size() == 7);
  for (const std::string& site : sites) {
    INFO(site);
    emulator::options().missing_barrier = site;
    // Each order of the threads hides some races.
    CHECK((mismatches(false) > 0 || mismatches(true) > 0));
  }
  emulator::options().missing_barrier.clear();
}

TEST_CASE("a write past the end of a tensor is caught") {
  const auto device = open_device();
  const OpCase op{"", Relu{}, {{1, 8, 3, 3}}};
  const auto kernel = device->prepare({op.op, op.inputs, op.inputs[0]});
  const Index bytes = device->tensor_bytes(op.inputs[0]);
  const Pages input = device->allocate(bytes);
  const Pages short_output = device->allocate(bytes - 32);
  Operands at;
  at.inputs = {input.as<float>().data()};
  at.output = short_output.as<float>().data();
  CHECK_SAYS(message_of<Failure>([&] { kernel->forward(at, {}); }), "long enough");

  CHECK_SAYS(last_words_of([&] { run_unbounded_fill(*device, short_output.as<float>(), true); }),
             "i < size");
#ifdef __SANITIZE_ADDRESS__
  CHECK_SAYS(last_words_of([&] { run_unbounded_fill(*device, short_output.as<float>(), false); }),
             "AddressSanitizer");
#endif
}

TEST_CASE("the host cannot touch the double's device memory") {
  const Pages pages = open_device()->allocate(4);
  CHECK_SAYS(last_words_of([&] { *static_cast<volatile float*>(pages.as<float>().data()) = 1; }),
             "died");
}

TEST_CASE("the GPU crops a decoded image as the loader does, to one grey level") {
  constexpr int kHeight = 23;
  constexpr int kWidth = 31;
  const auto device = open_device();
  Patch image;
  image.reset({0, kWidth}, {0, kHeight}, 3);
  const std::span pixels(image.row(0), kHeight * kWidth * 3);
  // Black and white noise makes a cubic overshoot both ends of the range.
  std::ranges::transform(noise(std::ssize(pixels), 0), pixels.begin(),
                         [](float value) { return value > 0 ? 255 : 0; });
  const Pages remote = device->allocate(std::ssize(pixels));
  device->copy(pixels, remote.as<std::uint8_t>());
  for (const Interpolation filter : {Interpolation::bilinear, Interpolation::bicubic}) {
    for (const Index side : {7, 16, 40}) {
      const CropBox crop{2.5F, 0, 28.5F, 20, side == 16, filter == Interpolation::bicubic};
      const Shape target{1, 3, side, side};
      std::vector<std::uint8_t> expected(target.size());
      resize(image, {crop.top, crop.height, kHeight, side, filter},
             {crop.left, crop.width, kWidth, side, filter}, crop.mirror, expected);

      const Pages source = device->allocate(sizeof(cuda::CropSource));
      const Pages result = device->allocate(target.size());
      device->copy(std::vector{cuda::CropSource{0, kHeight, kWidth, crop, 0}},
                   source.as<cuda::CropSource>());
      cuda::crop_and_resize({device->stream()}, source.as<cuda::CropSource>(),
                            remote.as<std::uint8_t>(), target, result.as<std::uint8_t>().data());
      std::vector<std::uint8_t> got(target.size());
      device->copy(result.as<std::uint8_t>(), std::span(got));
      device->finish();
      CHECK(std::ranges::equal(got, expected, [](int a, int b) { return std::abs(a - b) <= 1; }));
    }
  }
}

TEST_CASE("the GPU resizes images as the loader does") {
  const auto device = open_device();
  constexpr PixelScaling kScaling{{0.01F, -1}, {0.02F, -2}, {0.03F, 1}};
  const ImageShape source{3, 9, 14};
  const Data data = make_synthetic_data("mnist", source, 10, 1);
  std::vector<std::uint8_t> pixels(source.size());
  dynamic_cast<const InMemoryDataset&>(*data.training).copy(0, pixels);
  const Pages remote = device->allocate(source.size());
  device->copy(pixels, remote.as<std::uint8_t>());
  for (const Index side : {4, 9, 32}) {
    const Shape target{1, 3, side, side};
    InputTransform transform({source, {3, side, side}, 1, kScaling});
    const std::span expected(transform.apply(pixels.data(), 1), target.size());
    const Pages tensor = device->allocate(device->tensor_bytes(target));
    device->import_images({{1, 3, 9, 14}, target, kScaling}, remote.as<std::uint8_t>().data(),
                          tensor.as<float>().data());
    std::vector<float> got(target.size());
    device->export_tensor(target, tensor.as<float>().data(), got.data());
    CHECK(distance(got, expected) < 1e-5 * norm(expected));
  }
}

}  // namespace trainerd
