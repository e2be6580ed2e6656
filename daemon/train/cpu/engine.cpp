#include "daemon/train/engine.h"

#include <cmath>

#include "daemon/train/sizing.h"
#include "kernels/cpu/backend.h"

namespace trainerd::train {
namespace {

Index worker_bytes(const Workload& workload, Index arena_bytes) {
  // An evaluation never touches the pages of the gradients, so they cost it nothing.
  return workload.common_host_bytes() + (workload.data.training ? workload.gradient_bytes() : 0) +
         arena_bytes + workload.input_options().memory_bytes();
}

HostRequest cpu_host_request(const Workload& workload) {
  constexpr double kWantedStepSeconds = 0.5;
  constexpr double kMaxCores = 16;
  const double cores = std::ceil(nominal_step_seconds(workload, 1) / kWantedStepSeconds);
  return {static_cast<Index>(std::clamp(cores, 1.0, kMaxCores)),
          worker_bytes(workload, arena_bytes(workload.make_plans({})))};
}

class CpuEngine final : public Engine {
 public:
  CpuEngine(const config::RunConfig& config, Precision precision, const launch::Machine& machine,
            Exchange& exchange)
      : exchange_(exchange),
        backend_(make_cpu_backend({machine.threads, config.deterministic, precision})),
        traits_{.device = kCpuProfile,
                .device_flags = "--device=cpu",
                .precision = precision,
                .exchange = host_exchange_name(config, exchange),
                .room = launch::tightest_memory(machine.ranks),
                .cores = machine.fewest_cores} {}

  const Traits& traits() const override { return traits_; }
  const Backend& backend() const override { return *backend_; }
  std::unique_ptr<Worker> make_worker(const Workload& workload, Plans&& plans) override {
    return make_cpu_worker(workload, *backend_, std::move(plans), exchange_);
  }

 private:
  Exchange& exchange_;
  std::unique_ptr<HostBackend> backend_;
  Traits traits_;
};

}  // namespace

const DeviceProfile kCpuProfile{
    .name = "cpu",
    .nominal_cores = 2,
    .factor_flops = kNominalFlopsPerCore,
    .updates_from_factors = true,
    .max_tensor_values = std::numeric_limits<Index>::max(),
    .spare_memory_percent = 10,      // A host's free memory comes and goes.
    .suggests_powers_of_two = true,  // Planning is too slow to try the sizes in between.
    .device_bytes = worker_bytes,
    .host_bytes = worker_bytes,
    .host_request = cpu_host_request};

std::unique_ptr<Engine> make_cpu_engine(const config::RunConfig& config, Precision precision,
                                        const launch::Machine& machine, Exchange& exchange) {
  return std::make_unique<CpuEngine>(config, precision, machine, exchange);
}

}  // namespace trainerd::train
