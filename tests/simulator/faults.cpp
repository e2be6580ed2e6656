// This scenario strikes a job with random faults, and requires it to finish once they stop.

#include <algorithm>

#include "tests/simulator/process.h"
#include "tests/simulator/scenarios.h"

namespace trainerd::simulated {
namespace {

constexpr double kFaultySeconds = 30;
constexpr double kLongestFault = 20;
constexpr double kSecondsToFinish = 300;

JobShape random_shape(std::uint64_t seed) {
  Random random(~seed);
  const int max_workers = random.chance(0.04) ? 64 : random.chance(0.2) ? 16 : 5;
  JobShape shape{
      .workers = max_workers == 64 && random.chance(0.3) ? 64 : 1 + random.below(max_workers),
      .ps_count = random.chance(0.5) ? 0 : 1 + random.below(3),
      .per_host = 1 + random.below(3),
      .shares_folder = random.chance(0.5)};
  shape.slices = 1 + random.below(2 * shape.workers);
  // With short steps a fault often lands in an exchange. Long steps outlast the peer timeout.
  shape.step_seconds = max_workers == 5 && random.chance(0.3) ? 0.1 : random.chance(0.1) ? 7 : 1;
  shape.steps = static_cast<Index>(kFaultySeconds / shape.step_seconds) + 2;
  return shape;
}

class FaultInjector {
 public:
  FaultInjector(Cluster& cluster, Totals& totals) : cluster_(cluster), totals_(totals) {}

  void run() {
    for (int slot = 0; slot < initial_slots(); ++slot) {
      schedule(random_.between(0, 1), [=, this] { cluster_.start(slot); });
    }
    // Faults come in bursts, so that one lands in the recovery from another.
    double time = 0;
    for (int count = 1 + random_.below(10); count > 0; --count, ++totals_.faults) {
      time = random_.chance(0.5) && time > 0
                 ? time + random_.between(0, random_.chance(0.5) ? 0.01 : 7)
                 : random_.between(1, kFaultySeconds);
      schedule(std::min(time, kFaultySeconds), [this] { strike(); });
    }
    cluster_.on_install = [this, probability = random_.between(-0.2, 0.3),
                           left = 4](Process& process) mutable {
      if (left == 0 || network_.now > kFaultySeconds || !random_.chance(probability)) return;
      --left;
      ++totals_.faults;
      schedule(random_.between(0, 0.001), [this, &process] { strike_after_install(process); });
    };
    if (finishes_by(kFaultySeconds + kLongestFault + kSecondsToFinish)) return;
    if (!is_unrecoverable())
      throw Violation("the job does not finish, although the faults have stopped");

    cluster_.trace("all are started again");
    ++totals_.restarts;
    cluster_.on_install = [](Process& /*process*/) {};  // The faulty period may not be over.
    for (Process* process : cluster_.slots) cluster_.kill(*process, false);
    for (int slot = 0; slot < initial_slots(); ++slot) cluster_.start(slot);
    if (!finishes_by(network_.now + kSecondsToFinish)) throw Violation("the job does not resume");
  }

 private:
  int initial_slots() const { return cluster_.shape.workers + cluster_.shape.ps_count; }
  void schedule(double seconds, std::function<void()> work) {
    network_.after(seconds, nullptr, std::move(work));
  }
  double random_duration() { return random_.between(0, random_.chance(0.5) ? 6 : kLongestFault); }

  bool finishes_by(double time) {
    while (!cluster_.is_finished && network_.now < time && network_.advance()) {
    }
    return cluster_.is_finished;
  }

  // The coordinator is picked more often than the others, since its loss tests the most.
  Process& victim() {
    Process* chosen = cluster_.slots[random_.below(std::ssize(cluster_.slots))];
    if (random_.chance(0.6)) return *chosen;
    for (Process* process : cluster_.slots) {
      if (process->participant && process->participant->membership.coordinates()) chosen = process;
    }
    return *chosen;
  }

  void strike() {
    switch (random_.below(12)) {
      case 0:
      case 1:
        return crash(victim(), false);
      case 2:
        return lose_host(cluster_.host_of(victim().slot));
      case 3:
      case 4:
        return freeze(victim());
      case 5:
      case 6:
        return partition();
      case 7:
        return cut({{victim().slot, victim().slot}}, "a path");
      case 8:
        return degrade_network();
      case 9:
        cluster_.trace("reset a connection, and slow the folder");
        cluster_.folder.longest_delay = random_.between(0, 8);
        schedule(random_duration(), [this] { cluster_.folder.longest_delay = 0.01; });
        return network_.reset_one();
      case 10:
        return cluster_.start(static_cast<int>(cluster_.slots.size()));
      default:
        return retire(victim());
    }
  }

  // Strikes a process just after it has learned of a new generation.
  void strike_after_install(Process& process) {
    const int kind = random_.below(3);
    if (kind < 2) return kind == 0 ? crash(process, false) : freeze(process);
    std::set<std::pair<int, int>> cuts;
    for (int other = 0; other < std::ssize(cluster_.slots); ++other) {
      cuts.insert({{process.slot, other}, {other, process.slot}});
    }
    cut(cuts, "off " + name_of(process.self));
  }

  void crash(Process& process, bool vanishes) {
    if (process.is_dead) return;
    cluster_.trace(fmt::format("{} {}", vanishes ? "lose" : "kill", name_of(process.self)));
    cluster_.kill(process, vanishes);
    if (random_.chance(0.15)) return;
    schedule(random_.chance(0.5) ? 0.1 : random_duration(),
             [this, slot = process.slot] { cluster_.start(slot); });
  }

  void lose_host(int host) {
    cluster_.machines[host] += 1'000'000;
    for (Process* process : cluster_.slots) {
      if (cluster_.host_of(process->slot) == host) crash(*process, true);
    }
  }

  void freeze(Process& process) {
    if (std::exchange(process.is_frozen, true)) return;
    cluster_.trace("freeze " + name_of(process.self));
    schedule(random_duration(), [this, &process] {
      cluster_.trace("thaw " + name_of(process.self));
      network_.thaw(process);
    });
  }

  void partition() {
    std::vector<int> sides(cluster_.slots.size());
    const int count = random_.chance(0.8) ? 2 : 3;
    const bool is_one_way = random_.chance(0.2);
    std::string picture;
    for (int& side : sides) picture += std::to_string(side = random_.below(count));
    std::set<std::pair<int, int>> cuts;
    for (int a = 0; a < std::ssize(sides); ++a) {
      for (int b = 0; b < std::ssize(sides); ++b) {
        if (is_one_way ? sides[a] < sides[b] : sides[a] != sides[b]) cuts.emplace(a, b);
      }
    }
    cut(cuts, picture + (is_one_way ? " one way" : ""));
  }

  void cut(const std::set<std::pair<int, int>>& cuts, const std::string& what) {
    cluster_.trace("cut " + what);
    for (const auto& [from, to] : cuts) {
      if (from != to) network_.cuts.emplace(from, to);
    }
    schedule(random_duration(), [=, this] {
      cluster_.trace("restore " + what);
      for (const auto& path : cuts) network_.cuts.erase(path);
    });
  }

  void degrade_network() {
    network_.loss = random_.between(0, 0.6);
    network_.longest_delay = random_.between(0, 12);
    cluster_.trace(fmt::format("lose {:.2f} of the notes, and delay some by up to {:.1f} s",
                               network_.loss, network_.longest_delay));
    schedule(random_duration(), [this] { network_.loss = network_.longest_delay = 0; });
  }

  void retire(Process& process) {
    network_.after(0, &process, [this, &process] {
      cluster_.trace("retire " + name_of(process.self));
      process.participant->membership.retire();
      process.is_leaving = true;
    });
  }

  // Returns true if the losses exceed what docs/reliability.md promises to survive.
  bool is_unrecoverable() const {
    std::map<JobId, Index> newest_known;
    bool has_worker = false;
    for (const Process* process : cluster_.slots) {
      if (!process->participant) continue;
      has_worker = has_worker || !process->self.is_ps();
      if (const SharedRoster& roster = process->participant->membership.roster()) {
        newest_known[roster->job()] = std::max(newest_known[roster->job()], roster->number());
      }
    }
    const auto is_dead = [](const Process* process) { return process->is_dead; };
    if (!has_worker) return true;
    std::set<JobId> doomed;
    for (const auto& [key, log] : cluster_.history.generations()) {
      if (key.second >= newest_known[key.first] && !can_change(*log.roster))
        doomed.insert(key.first);
    }
    for (const auto& [job, number] : newest_known) {
      const bool has_lost_folder =
          cluster_.shape.shares_folder && !cluster_.folder.marks.contains(job);
      if (number > 0 && !doomed.contains(job) && !has_lost_folder) return false;
    }
    // If no member is left anywhere, a full set of tasks creates a new job.
    const auto is_stuck = [](const Process* one) {
      return one->participant && one->participant->membership.is_member();
    };
    return std::any_of(cluster_.slots.begin(), cluster_.slots.begin() + initial_slots(), is_dead) ||
           std::ranges::any_of(cluster_.slots, is_stuck);
  }

  bool can_change(const Roster& roster) const {
    int alive = 0;
    bool has_witness = false;
    bool has_member = false;  // A newcomer that never heard of its admission does not count.
    for (const wire::Hello& member : roster) {
      const std::optional<Participant>& participant = cluster_.with_id(member.id())->participant;
      const SharedRoster known = participant ? participant->membership.roster() : nullptr;
      alive += participant && (!known || known->job() == roster.job()) ? 1 : 0;
      has_member = has_member || (known && known->job() == roster.job() && known->has(member.id()));
      has_witness = has_witness ||
                    (!participant && std::ranges::any_of(cluster_.slots, [&](const Process* one) {
                      const SharedRoster theirs =
                          one->participant ? one->participant->membership.roster() : nullptr;
                      return theirs && theirs->job() == roster.job() &&
                             one->self.machine() == member.machine();
                    }));
    }
    return roster.whole().folder_decides() ? has_member
                                           : 2 * alive + (has_witness ? 1 : 0) > roster.size();
  }

  Cluster& cluster_;
  Totals& totals_;
  VirtualNetwork& network_ = cluster_.network;
  Random& random_ = network_.random;
};

}  // namespace

void run_seed(std::uint64_t seed, const RunOptions& options, Totals& totals) {
  const JobShape shape = random_shape(seed);
  Cluster cluster(seed, shape, options);
  cluster.trace(fmt::format("{} workers and {} ps, {} to a host, {} a folder. Steps take {} s",
                            shape.workers, shape.ps_count, shape.per_host,
                            shape.shares_folder ? "with" : "without", shape.step_seconds));
  FaultInjector(cluster, totals).run();
  totals.generations += std::ssize(cluster.history.generations());
  totals.max_workers = std::max<Index>(totals.max_workers, shape.workers);
}

}  // namespace trainerd::simulated
