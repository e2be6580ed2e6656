#pragma once

#include "daemon/launch/machine.h"
#include "daemon/worker/worker.h"

namespace trainerd {

// What a job's workers compute with: processors or GPUs.
class Engine {
 public:
  struct Traits {
    bool is_gpu = false;
    Precision precision = Precision::fp32;
    std::string exchange;  // As the header names it.
    MemoryRoom room;       // For tensors.
    double cores = 1;      // The slowest worker's speed, in processor cores.
  };

  virtual ~Engine() = default;

  virtual const Traits& traits() const = 0;
  virtual const Backend& backend() const = 0;
  virtual std::unique_ptr<Worker> make_worker(const Workload& workload, Plans&& plans) = 0;
};

// For sums that go through the host's memory.
const char* host_exchange_name(const Job& job, Exchange& exchange);

std::unique_ptr<Engine> make_cpu_engine(const Job& job, Precision precision, const Machine& machine,
                                        Exchange& exchange);

}  // namespace trainerd
