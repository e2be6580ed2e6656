#include "tests/gpu/step_traffic.h"

#include "daemon/train/gpu/worker.h"
#include "data/loading/synthetic.h"
#include "models/plan/candidates.h"
#include "tests/gpu/open_device.h"

namespace trainerd {

gpu_double::Tally traffic_of_a_step(const std::string& name, Precision precision, Fusions fusions) {
  gpu_double::is_dry() = true;
  const auto device = open_device(precision);
  const auto exchange = make_single_worker_exchange();
  config::RunConfig config;
  config.model_spec = zoo_entry(name);
  config.batch_size = config.global_batch_size = 256;
  config.optimizer.rule = UpdateRule::momentum;
  const Data data = make_synthetic_data("imagenet", {3, 224, 224}, 0, 1);
  Model model = config.model_spec.build({config.model_spec.input, 1001});
  if (fusions != Fusions::none) model = fuse(model, *device);

  const train::Workload work{config,
                             model,
                             *device,
                             data,
                             data.common_shape.value_or(ImageShape()),
                             1,
                             train::kGpuProfile};
  train::Plans plans = work.make_plans({});
  if (fusions == Fusions::candidates) {
    const Choices choices =
        choose_candidates({model, *device, config.batch_size, Mode::training, false});
    plans.at({Mode::training, config.batch_size}) =
        make_plan(model, *device, config.batch_size, Mode::training, choices.graph, Ports::reused);
  }
  train::Communicator communicator(*device, *exchange, std::chrono::minutes(9),
                                   [](Exchange::Seconds) { return make_single_worker_reducer(); });
  const auto worker =
      train::make_gpu_worker(work, *device, communicator, std::move(plans), *exchange);
  gpu_double::tally() = {};
  train::make_lockstep(*worker, *exchange, {1, [](const Position&) { return 0.1; }})->step({});
  device->finish();
  return gpu_double::tally();
}

}  // namespace trainerd
