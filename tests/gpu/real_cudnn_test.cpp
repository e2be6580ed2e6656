// NVIDIA's own cuDNN plans our graphs for an H100 that is only described to it.

#include <set>

#include "kernels/check/op_cases.h"
#include "kernels/cuda/conv_graph.h"
#include "kernels/cuda/own/kernels.h"
#include "models/zoo/zoo.h"
#include "tests/gpu/first_plans.h"
#include "tests/support/catch.h"

namespace trainerd::inline kernels::cuda {
namespace {

constexpr std::string_view kH100 = R"({"deviceVer":900,"multiProcessorCount":132,"warpSize":32,
  "maxSharedMemoryPerBlock":49152,"maxSharedMemoryPerBlockOptin":232448,
  "reservedSharedMemoryPerBlock":1024,"maxRegistersPerSM":65536,"maxCtasPerSM":32,
  "maxThreadsPerBlock":1024,"maxThreadsPerSM":2048,"regsPerBlock":65536,
  "maxBlockSize":[1024,1024,64],"maxGridSize":[2147483647,65535,65535],"pciDeviceId":0,
  "isTccDriver":0,"supportCoopLaunch":1,"smClockRateKHz":1980000,"memClockRateKHz":2619000,
  "l2CacheSize":52428800,"deviceName":"H100","driverVer":13000,"cudaDeviceId":0,
  "totalGlobalMem":85000000000})";

PlanTarget described_h100() {
  const Descriptor card = Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
                              .set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                                   kH100.size(), kH100.data())
                              .finalize();
  return {nullptr, [=](Descriptor& descriptor, cudnnBackendDescriptorType_t type) {
            if (type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
              descriptor.set_part(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, card);
            } else if (type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
              descriptor.set_part(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, card);
            }
          }};
}

// In each direction and precision, and with and without --deterministic.
void check_plans(const Conv& op, Shape input, std::set<std::string>& seen) {
  if (is_depthwise(op, input)) return;  // Our own kernel computes those.
  static const PlanTarget target = described_h100();
  for (const Precision precision : kPrecisions) {
    for (const Direction direction :
         {Direction::forward, Direction::input_gradient, Direction::weight_gradient}) {
      if (!seen.insert(ConvProblem::of(op, input, precision, false).in(direction).name()).second) {
        continue;
      }
      for (const bool deterministic : {false, true}) {
        const auto problem = ConvProblem::of(op, input, precision, deterministic).in(direction);
        INFO(problem.name() << (deterministic ? ", deterministic" : ""));
        CHECK(first_plans(ConvCandidates(problem, Fusion::none, target), 1).size() == 1);
      }
    }
  }
}

template <class Visit>
void for_each_conv(const char* name, Index samples, const Visit& visit) {
  const Model model = zoo_entry(name).build({zoo_entry(name).input, 1001});
  for (const Node& node : model.nodes) {
    const auto* conv = std::get_if<Conv>(&node.op);
    if (conv != nullptr) visit(*conv, model.shapes[node.inputs[0]].with_samples(samples));
  }
}

void check_model(const char* name, Index samples) {
  std::set<std::string> seen;
  for_each_conv(name, samples, [&](const Conv& op, Shape input) { check_plans(op, input, seen); });
}

}  // namespace

TEST_CASE("cuDNN has engines for vgg16") { check_model("vgg16", 128); }
TEST_CASE("cuDNN has engines for resnet50_v1.5") { check_model("resnet50_v1.5", 256); }
TEST_CASE("cuDNN has engines for inception3") { check_model("inception3", 128); }
TEST_CASE("cuDNN has engines for resnext50_32x4d") { check_model("resnext50_32x4d", 128); }
TEST_CASE("cuDNN has engines for densenet121") { check_model("densenet121", 128); }
TEST_CASE("cuDNN has engines for efficientnet_b0") { check_model("efficientnet_b0", 128); }
TEST_CASE("cuDNN has engines for mobilenetv3_small_100") {
  check_model("mobilenetv3_small_100", 256);
}

TEST_CASE("cuDNN has engines for patches") {
  for (const char* name : {"vit_small_patch16_224", "vit_base_patch32_224",
                           "vit_small_patch14_dinov2", "convnext_tiny"}) {
    check_model(name, 128);
  }
}

// These are the shapes of ResNeXt's first and last stages, of RegNet and of a dilated ResNet.
TEST_CASE("cuDNN has engines for groups and dilation") {
  constexpr WindowAxis kSame{3, 1, 1, 1};
  constexpr WindowAxis kHalve{3, 2, 1, 1};
  constexpr WindowAxis kDilated{3, 1, 2, 2, 2};
  std::set<std::string> seen;
  check_plans({128, {kSame, kSame}, 32}, {128, 128, 56, 56}, seen);
  check_plans({1024, {kHalve, kHalve}, 32}, {128, 1024, 14, 14}, seen);
  check_plans({104, {kHalve, kHalve}, 13}, {128, 104, 56, 56}, seen);
  check_plans({216, {kSame, kSame}, 9}, {128, 216, 28, 28}, seen);
  check_plans({256, {kDilated, kDilated}}, {64, 256, 28, 28}, seen);
  check_plans({512, {kDilated, kDilated}, 32}, {64, 512, 28, 28}, seen);
}

TEST_CASE("cuDNN has engines for the small models and the op suite") {
  check_model("lenet", 32);
  check_model("small_vgg", 128);
  std::set<std::string> seen;
  for (const OpCase& op : op_cases()) {
    if (const auto* conv = std::get_if<Conv>(&op.op)) check_plans(*conv, op.inputs[0], seen);
  }
}

TEST_CASE("cuDNN fuses vgg16's bias and ReLU in the half types") {
  const PlanTarget target = described_h100();
  for (const Precision precision : {Precision::bf16, Precision::fp16}) {
    for_each_conv("vgg16", 128, [&](const Conv& op, Shape input) {
      const auto problem = ConvProblem::of(op, input, precision, false);
      INFO(problem.name());
      CHECK(first_plans(ConvCandidates(problem, Fusion::bias_and_relu, target), 1).size() == 1);
    });
  }
}

}  // namespace trainerd::inline kernels::cuda
