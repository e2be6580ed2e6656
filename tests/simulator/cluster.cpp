#include "tests/simulator/cluster.h"

#include "tests/simulator/process.h"

namespace trainerd::simulated {

Cluster::Cluster(std::uint64_t seed, const Shape& job, bool traces)
    : shape(job), wires(seed), history(job.slices), traces_(traces) {}

Cluster::~Cluster() {
  for (const std::unique_ptr<Process>& process : all_) process->die();
}

void Cluster::start(int place) {
  if (place >= std::ssize(seats)) seats.resize(place + 1);
  while (std::ssize(machines) <= host_of(place)) machines.push_back(machines.size() + 1);
  wire::Hello self;
  self.set_id(kIdStep * (all_.size() + 1));
  self.set_is_ps(place < shape.ps_count);
  self.set_index(place - (self.is_ps() ? 0 : shape.ps_count));
  self.set_host(fmt::format("host-{:04}", host_of(place)));
  self.set_machine(machines[host_of(place)]);
  self.set_addresses(std::to_string(place));
  self.set_port(1);
  self.set_may_serve(true);
  seats[place] = all_.emplace_back(std::make_unique<Process>(*this, place, self)).get();
  trace("start " + name_of(self));
}

void Cluster::kill(Process& process, bool vanishes) {
  if (process.is_dead) return;
  process.is_dead = true;
  process.has_vanished = vanishes;
  process.die();
  wires.hang_up(process);
}

void Cluster::trace(const std::string& line) const {
  if (traces_) fmt::print("{:9.3f} {}\n", wires.now, line);
}

}  // namespace trainerd::simulated
