// This scenario measures what the loss of one worker costs as the job grows.

#include "tests/simulator/process.h"
#include "tests/simulator/scenarios.h"

namespace trainerd::simulated {
namespace {

constexpr int kServers = 4;

struct Costs {
  double steady_bytes_per_second;
  Index recovery_bytes;
  double recovery_seconds;
};

// Kills or freezes the worker of `rank`. Rank 0 is the coordinator.
Costs lose(int workers, int rank, bool freezes) {
  const JobShape shape{workers, kServers, 8, true, workers, 1'000'000, 1};
  Cluster cluster(workers, shape, {});
  VirtualNetwork& network = cluster.network;
  Index generation = 0;
  cluster.on_commit = [&](const Roster& roster) { generation = roster.number(); };
  const auto run_until = [&](const std::function<bool()>& is_done) {
    for (const double deadline = network.now + 100; !is_done();) {
      if (!network.advance() || network.now > deadline)
        throw Violation("the job makes no progress");
    }
  };
  for (int slot = 0; slot < workers + kServers; ++slot) cluster.start(slot);
  run_until([&] { return generation == 1; });

  constexpr double kSteadySeconds = 3;
  const Process& first = *cluster.slots[kServers];
  const Index before = first.note_bytes;
  run_until([&, end = network.now + kSteadySeconds] { return network.now >= end; });
  const auto steady = static_cast<double>(first.note_bytes - before) / kSteadySeconds;

  Process& victim = *cluster.slots[kServers + rank];
  const Process& candidate = *cluster.slots[kServers + (rank == 0 ? 1 : 0)];
  const Index bytes = candidate.note_bytes;
  const double time = network.now;
  freezes ? void(victim.is_frozen = true) : cluster.kill(victim, false);
  run_until([&] { return candidate.participant->generation()->number() > 1; });
  const Index recovery_bytes = candidate.note_bytes - bytes;
  run_until([&] { return generation > 1; });
  if (generation > 2 || candidate.participant->generation()->workers() != workers - 1) {
    throw Violation("one loss has cost more than one worker or generation");
  }
  return {steady, recovery_bytes, network.now - time};
}

}  // namespace

void show_scaling() {
  fmt::print(
      "| Workers | Coordinator, steady | For one loss | A worker killed | The coordinator killed | "
      "The coordinator frozen |\n|---|---|---|---|---|---|\n");
  for (const int workers : {4, 16, 64, 256, 1024}) {
    const Costs worker = lose(workers, workers - 1, false);
    fmt::print("| {} | {:.1f} kB/s | {:.1f} kB | {:.2f} s | {:.2f} s | {:.2f} s |\n", workers,
               worker.steady_bytes_per_second / 1000,
               static_cast<double>(worker.recovery_bytes) / 1000, worker.recovery_seconds,
               lose(workers, 0, false).recovery_seconds, lose(workers, 0, true).recovery_seconds);
  }
}

}  // namespace trainerd::simulated
