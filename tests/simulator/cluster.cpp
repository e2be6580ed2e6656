#include "tests/simulator/cluster.h"

#include "tests/simulator/process.h"

namespace trainerd::simulated {

Cluster::Cluster(std::uint64_t seed, const JobShape& job, const RunOptions& run)
    : shape(job), options(run), network(seed), history(job.slices) {}

Cluster::~Cluster() {
  for (const std::unique_ptr<Process>& process : all_) process->die();
}

void Cluster::start(int slot) {
  if (slot >= std::ssize(slots)) slots.resize(slot + 1);
  while (std::ssize(machines) <= host_of(slot)) machines.push_back(machines.size() + 1);
  wire::Hello self;
  self.set_id(kIdStep * (all_.size() + 1));
  self.set_is_ps(slot < shape.ps_count);
  self.set_index(slot - (self.is_ps() ? 0 : shape.ps_count));
  self.set_host(fmt::format("host-{:04}", host_of(slot)));
  self.set_machine(machines[host_of(slot)]);
  self.set_addresses(std::to_string(slot));
  self.set_port(1);
  self.set_may_serve(true);
  slots[slot] = all_.emplace_back(std::make_unique<Process>(*this, slot, self)).get();
  trace("start " + name_of(self));
}

void Cluster::kill(Process& process, bool vanishes) {
  if (process.is_dead) return;
  process.is_dead = true;
  process.has_vanished = vanishes;
  process.die();
  network.hang_up(process);
}

void Cluster::trace(const std::string& line) const {
  if (options.traces) fmt::print("{:9.3f} {}\n", network.now, line);
}

}  // namespace trainerd::simulated
