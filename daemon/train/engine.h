// An Engine is the opened device that a process computes on, a CPU or a GPU. It supplies the back
// end with which the job is planned, and then makes the Worker that runs those plans.
#pragma once

#include "daemon/launch/machine.h"
#include "daemon/train/step/worker.h"

namespace trainerd::train {

class Engine {
 public:
  struct Traits {
    const DeviceProfile& device;
    std::string device_flags{};  // A worker that joins the job must have the same.
    Precision precision = Precision::fp32;
    std::string exchange{};       // The header of the run's output prints this name.
    launch::MemoryBudget room{};  // This is the tightest device memory of any worker.
    double cores = 1;             // The slowest worker is as fast as this many CPU cores.
  };

  virtual ~Engine() = default;

  virtual const Traits& traits() const = 0;
  virtual const Backend& backend() const = 0;
  virtual std::unique_ptr<Worker> make_worker(const Workload& workload, Plans&& plans) = 0;
};

// Names the exchange for gradients that go through host memory.
inline const char* host_exchange_name(const config::RunConfig& config, Exchange& exchange) {
  if (!config.sums_over_workers) return "None";
  return exchange.store() != nullptr ? "ps" : exchange.size() > 1 ? "mpi" : "None";
}

// The CPU's Worker runs on any host back end, so tests can give it the reference.
std::unique_ptr<Worker> make_cpu_worker(const Workload& workload, const HostBackend& backend,
                                        Plans&& plans, Exchange& exchange);
std::unique_ptr<Engine> make_cpu_engine(const config::RunConfig& config, Precision precision,
                                        const launch::Machine& machine, Exchange& exchange);
// In this collective each rank opens its GPU and connects to the others. It throws SharedError.
std::unique_ptr<Engine> make_gpu_engine(const config::RunConfig& config,
                                        const launch::Machine& machine, Exchange& exchange);

}  // namespace trainerd::train
