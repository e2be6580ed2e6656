#include "daemon/engine.h"

#include "daemon/worker/host_worker.h"
#include "kernels/cpu/backend.h"

namespace trainerd {
namespace {

class CpuEngine final : public Engine {
 public:
  CpuEngine(const Job& job, Precision precision, const Machine& machine, Exchange& exchange)
      : exchange_(exchange),
        backend_(make_cpu_backend({machine.threads, job.deterministic, precision})),
        traits_{.precision = precision,
                .exchange = host_exchange_name(job, exchange),
                .room = tightest_memory(machine.ranks),
                .cores = machine.fewest_cores} {}

  const Traits& traits() const override { return traits_; }
  const Backend& backend() const override { return *backend_; }
  std::unique_ptr<Worker> make_worker(const Workload& workload, Plans&& plans) override {
    return make_host_worker(workload, *backend_, std::move(plans), exchange_);
  }

 private:
  Exchange& exchange_;
  std::unique_ptr<HostBackend> backend_;
  Traits traits_;
};

}  // namespace

const char* host_exchange_name(const Job& job, Exchange& exchange) {
  if (!job.sums_over_workers) return "None";
  return exchange.store() != nullptr ? "ps" : exchange.size() > 1 ? "mpi" : "None";
}

std::unique_ptr<Engine> make_cpu_engine(const Job& job, Precision precision, const Machine& machine,
                                        Exchange& exchange) {
  return std::make_unique<CpuEngine>(job, precision, machine, exchange);
}

}  // namespace trainerd
