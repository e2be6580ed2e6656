// NVIDIA's own cuDNN plans our graphs for an H100 that is only described to it.

#include <set>

#include "kernels/check/op_cases.h"
#include "kernels/cuda/conv_graph.h"
#include "models/zoo.h"
#include "tests/support/catch.h"

namespace trainerd::cuda {
namespace {

constexpr std::string_view kH100 = R"({"deviceVer":900,"multiProcessorCount":132,"warpSize":32,
  "maxSharedMemoryPerBlock":49152,"maxSharedMemoryPerBlockOptin":232448,
  "reservedSharedMemoryPerBlock":1024,"maxRegistersPerSM":65536,"maxCtasPerSM":32,
  "maxThreadsPerBlock":1024,"maxThreadsPerSM":2048,"regsPerBlock":65536,
  "maxBlockSize":[1024,1024,64],"maxGridSize":[2147483647,65535,65535],"pciDeviceId":0,
  "isTccDriver":0,"supportCoopLaunch":1,"smClockRateKHz":1980000,"memClockRateKHz":2619000,
  "l2CacheSize":52428800,"deviceName":"H100","driverVer":13000,"cudaDeviceId":0,
  "totalGlobalMem":85000000000})";

Target described_h100() {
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
  static const Target target = described_h100();
  for (const Precision precision : kPrecisions) {
    for (const Direction direction :
         {Direction::forward, Direction::input_gradient, Direction::weight_gradient}) {
      if (!seen.insert(ConvProblem::of(op, input, precision, false).in(direction).name()).second) {
        continue;
      }
      for (const bool deterministic : {false, true}) {
        const auto problem = ConvProblem::of(op, input, precision, deterministic).in(direction);
        INFO(problem.name() << (deterministic ? ", deterministic" : ""));
        CHECK(ConvCandidates(problem, Fusion::none, target).first_plans(1).size() == 1);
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

TEST_CASE("cuDNN has engines for the small models and the op suite") {
  check_model("lenet", 32);
  check_model("small_vgg", 128);
  std::set<std::string> seen;
  for (const OpCase& op : op_cases()) {
    if (const auto* conv = std::get_if<Conv>(&op.op)) check_plans(*conv, op.inputs[0], seen);
  }
}

TEST_CASE("cuDNN fuses vgg16's bias and ReLU in the half types") {
  const Target target = described_h100();
  for (const Precision precision : {Precision::bf16, Precision::fp16}) {
    for_each_conv("vgg16", 128, [&](const Conv& op, Shape input) {
      const auto problem = ConvProblem::of(op, input, precision, false);
      INFO(problem.name());
      CHECK(ConvCandidates(problem, Fusion::bias_and_relu, target).first_plans(1).size() == 1);
    });
  }
}

}  // namespace trainerd::cuda
