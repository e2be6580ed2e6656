#include "daemon/cli/inference_device.h"

#include <omp.h>

#include "base/log.h"
#include "daemon/launch/machine.h"
#include "kernels/cpu/backend.h"

namespace trainerd::cli {

InferenceDevice::InferenceDevice(const config::InferenceConfig& config) {
  const Precision precision = config.precision.value_or(Precision::fp32);
  const int threads =
      launch::Machine::survey({}, *make_single_worker_exchange(), config.threads).threads;
  omp_set_num_threads(threads);  // With a GPU, these threads still load the images.
  if (train::wants_gpu(config.device)) {
    try {
      const train::Card& card = gpu_.emplace(0).card();
      if (!train::has_precision(card.capability, precision))
        throw BadInput("the {} has no {}. Leave out --precision", card.name, name_of(precision));
      backend_ = gpu_->open(precision, false, false);
      log_info(fmt::format("computing on the {}, in {}. --device=cpu uses the CPU", card.name,
                           name_of(precision)));
      return;
    } catch (const Error& error) {
      // Unlike training, inference on the CPU is quick enough to be worth doing, as on a login
      // node.
      if (config.device == config::DeviceChoice::gpu) throw;
      log_warning(
          fmt::format("computing on the CPU, because the GPU cannot be used: {}", error.what()));
    }
  }
  if (!cpu_has(precision))
    throw BadInput("this CPU has no {}. Leave out --precision", name_of(precision));
  backend_ = make_cpu_backend({threads, false, precision});
}

}  // namespace trainerd::cli
