// The doubles count each launch, and each byte of the operands that it is given.

#include "daemon/train/gpu/worker.h"
#include "data/loading/synthetic.h"
#include "models/plan/plan.h"
#include "tests/gpu/doubles/machine.h"
#include "tests/gpu/open_device.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

gpu_double::Tally traffic_of_a_step(bool fused) {
  const auto device = open_device(Precision::bf16);
  const auto exchange = make_single_worker_exchange();
  config::RunConfig config;
  config.model_spec = zoo_entry("resnet50_v1.5");
  config.batch_size = config.global_batch_size = 256;
  config.optimizer.rule = UpdateRule::momentum;
  const Data data = make_synthetic_data("imagenet", {3, 224, 224}, 0, 1);
  Model model = config.model_spec.build({config.model_spec.input, 1001});
  if (fused) model = fuse(model, *device);

  const train::Workload work{config,
                             model,
                             *device,
                             data,
                             data.common_shape.value_or(ImageShape()),
                             1,
                             train::kGpuProfile};
  train::Plans plans = work.make_plans({});
  const Index memory = work.device_bytes(train::arena_bytes(plans));
  train::Communicator communicator(*device, *exchange, std::chrono::minutes(9),
                                   [](Exchange::Seconds) { return make_single_worker_reducer(); });
  const auto worker =
      train::make_gpu_worker(work, *device, communicator, std::move(plans), *exchange);
  gpu_double::tally() = {};
  train::make_lockstep(*worker, *exchange, {1, [](const Position&) { return 0.1; }})->step({});
  device->finish();
  const gpu_double::Tally tally = gpu_double::tally();
  fmt::print("{}: {} launches, {:.1f} GB of traffic, {:.1f} GiB of memory\n",
             fused ? "Fused" : "Unfused", tally.launches, static_cast<double>(tally.bytes) / 1e9,
             static_cast<double>(memory) / (1 << 30));
  return tally;
}

}  // namespace

TEST_CASE("fusion removes a quarter of the bytes of a ResNet-50 step") {
  gpu_double::is_dry() = true;
  const gpu_double::Tally unfused = traffic_of_a_step(false);
  const gpu_double::Tally fused = traffic_of_a_step(true);
  gpu_double::is_dry() = false;
  CHECK(fused.bytes * 4 <= unfused.bytes * 3);
  CHECK(fused.launches < unfused.launches);
}

}  // namespace trainerd
