// The doubles of cuDNN and cuBLASLt must refuse what the real libraries would.

#include "kernels/cuda/conv_tuner.h"
#include "kernels/cuda/matmul.h"
#include "tests/gpu/doubles/machine.h"
#include "tests/gpu/first_plans.h"
#include "tests/gpu/open_device.h"
#include "tests/support/catch.h"

namespace trainerd {

using namespace cuda;
using gpu_double::last_refusal;

TEST_CASE("the cuDNN double refuses misaligned pointers and a short workspace") {
  const auto device = open_device();
  const ConvTuner tuner(*device);
  const auto problem =
      ConvProblem::of({8, {}}, {1, 8, 2, 2}, {}, Direction::forward, Precision::fp32, true);
  const ConvPlan plan = first_plans(ConvEngines(problem, {tuner.handle()}), 9).back();
  const Pages pages = device->allocate(1 << 20);
  std::byte* at = pages.as<std::byte>().data();
  const auto run = [&](Index input, Index workspace) {
    return plan.run(tuner.handle(), {{at + input, at + 1024, at + 2048}, at + workspace});
  };
  CHECK(run(0, 4096) == CUDNN_STATUS_SUCCESS);
  CHECK(run(4, 4096) != CUDNN_STATUS_SUCCESS);
  CHECK_SAYS(last_refusal(), "aligned");
  CHECK(run(0, (1 << 20) - 256) != CUDNN_STATUS_SUCCESS);
  CHECK_SAYS(last_refusal(), "long enough");
}

TEST_CASE("the cuBLASLt double refuses misaligned pointers and a short workspace") {
  const auto device = open_device();
  const Blas blas = make_blas();
  const Matmul product(blas.get(), {8, 8}, {8, 8}, {8, 8});
  const Pages pages = device->allocate(4096 + Matmul::kWorkspaceBytes);
  std::byte* at = pages.as<std::byte>().data();
  const auto run = [&](Index left, Index workspace) {
    return message_of<Failure>(
        [&] { product.run(device->stream(), at + left, at + 1024, at + 2048, at + workspace); });
  };
  CHECK(run(16, 4096) == "nothing was thrown");
  CHECK_SAYS(run(8, 4096), "aligned");
  CHECK_SAYS(run(16, 8192), "long enough");
}

}  // namespace trainerd
