#include <algorithm>

#include "tests/simulator/process.h"
#include "tests/simulator/scenarios.h"

namespace trainerd::simulated {
namespace {

constexpr double kFaultySeconds = 30;
constexpr double kLongestFault = 20;
constexpr double kSecondsToFinish = 300;

Shape random_shape(std::uint64_t seed) {
  Chance chance(~seed);
  const int most = chance.comes(0.04) ? 64 : chance.comes(0.2) ? 16 : 5;
  Shape shape{.workers = most == 64 && chance.comes(0.3) ? 64 : 1 + chance.below(most),
              .ps_count = chance.comes(0.5) ? 0 : 1 + chance.below(3),
              .per_host = 1 + chance.below(3),
              .shares_folder = chance.comes(0.5)};
  shape.slices = 1 + chance.below(2 * shape.workers);
  // Short steps meet faults in their exchange, and long ones outlast a timeout.
  shape.step_seconds = most == 5 && chance.comes(0.3) ? 0.1 : chance.comes(0.1) ? 7 : 1;
  shape.steps = static_cast<Index>(kFaultySeconds / shape.step_seconds) + 2;
  return shape;
}

class Storm {
 public:
  Storm(Cluster& cluster, Tally& tally) : cluster_(cluster), tally_(tally) {}

  void run() {
    for (int place = 0; place < first_seats(); ++place) {
      later(chance_.between(0, 1), [=, this] { cluster_.start(place); });
    }
    // Faults come in bursts, so that one meets the recovery from another.
    double time = 0;
    for (int count = 1 + chance_.below(10); count > 0; --count, ++tally_.faults) {
      time = chance_.comes(0.5) && time > 0
                 ? time + chance_.between(0, chance_.comes(0.5) ? 0.01 : 7)
                 : chance_.between(1, kFaultySeconds);
      later(std::min(time, kFaultySeconds), [this] { strike(); });
    }
    cluster_.on_install = [this, chance = chance_.between(-0.2, 0.3),
                           left = 4](Process& process) mutable {
      if (left == 0 || wires_.now > kFaultySeconds || !chance_.comes(chance)) return;
      --left;
      ++tally_.faults;
      later(chance_.between(0, 0.001), [this, &process] { ambush(process); });
    };
    if (finishes_by(kFaultySeconds + kLongestFault + kSecondsToFinish)) return;
    if (!has_excuse()) throw Violation("the job does not finish, although the faults have stopped");

    cluster_.trace("all are started again");
    ++tally_.restarts;
    cluster_.on_install = [](Process& /*process*/) {};  // All may have died before the faults' end.
    for (Process* process : cluster_.seats) cluster_.kill(*process, false);
    for (int place = 0; place < first_seats(); ++place) cluster_.start(place);
    if (!finishes_by(wires_.now + kSecondsToFinish)) throw Violation("the job does not resume");
  }

 private:
  int first_seats() const { return cluster_.shape.workers + cluster_.shape.ps_count; }
  void later(double seconds, std::function<void()> work) {
    wires_.after(seconds, nullptr, std::move(work));
  }
  double a_while() { return chance_.between(0, chance_.comes(0.5) ? 6 : kLongestFault); }

  bool finishes_by(double time) {
    while (!cluster_.is_finished && wires_.now < time && wires_.advance()) {
    }
    return cluster_.is_finished;
  }

  // The coordinator is the most telling victim.
  Process& victim() {
    Process* chosen = cluster_.seats[chance_.below(std::ssize(cluster_.seats))];
    if (chance_.comes(0.6)) return *chosen;
    for (Process* process : cluster_.seats) {
      if (process->participant && process->participant->membership.coordinates()) chosen = process;
    }
    return *chosen;
  }

  void strike() {
    switch (chance_.below(12)) {
      case 0:
      case 1:
        return crash(victim(), false);
      case 2:
        return lose_host(cluster_.host_of(victim().place));
      case 3:
      case 4:
        return freeze(victim());
      case 5:
      case 6:
        return partition();
      case 7:
        return cut({{victim().place, victim().place}}, "a path");
      case 8:
        return spoil_network();
      case 9:
        cluster_.trace("reset a connection, and slow the folder");
        cluster_.folder.longest_delay = chance_.between(0, 8);
        later(a_while(), [this] { cluster_.folder.longest_delay = 0.01; });
        return wires_.reset_one();
      case 10:
        return cluster_.start(static_cast<int>(cluster_.seats.size()));
      default:
        return retire(victim());
    }
  }

  // Just as it has learned of a generation.
  void ambush(Process& process) {
    const int kind = chance_.below(3);
    if (kind < 2) return kind == 0 ? crash(process, false) : freeze(process);
    std::set<std::pair<int, int>> cuts;
    for (int other = 0; other < std::ssize(cluster_.seats); ++other) {
      cuts.insert({{process.place, other}, {other, process.place}});
    }
    cut(cuts, "off " + name_of(process.self));
  }

  void crash(Process& process, bool vanishes) {
    if (process.is_dead) return;
    cluster_.trace(fmt::format("{} {}", vanishes ? "lose" : "kill", name_of(process.self)));
    cluster_.kill(process, vanishes);
    if (chance_.comes(0.15)) return;
    later(chance_.comes(0.5) ? 0.1 : a_while(),
          [this, place = process.place] { cluster_.start(place); });
  }

  void lose_host(int host) {
    cluster_.machines[host] += 1'000'000;
    for (Process* process : cluster_.seats) {
      if (cluster_.host_of(process->place) == host) crash(*process, true);
    }
  }

  void freeze(Process& process) {
    if (std::exchange(process.is_frozen, true)) return;
    cluster_.trace("freeze " + name_of(process.self));
    later(a_while(), [this, &process] {
      cluster_.trace("thaw " + name_of(process.self));
      wires_.thaw(process);
    });
  }

  void partition() {
    std::vector<int> sides(cluster_.seats.size());
    const int count = chance_.comes(0.8) ? 2 : 3;
    const bool is_one_way = chance_.comes(0.2);
    std::string picture;
    for (int& side : sides) picture += std::to_string(side = chance_.below(count));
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
      if (from != to) wires_.cuts.emplace(from, to);
    }
    later(a_while(), [=, this] {
      cluster_.trace("mend " + what);
      for (const auto& path : cuts) wires_.cuts.erase(path);
    });
  }

  void spoil_network() {
    wires_.loss = chance_.between(0, 0.6);
    wires_.longest_delay = chance_.between(0, 12);
    cluster_.trace(fmt::format("lose {:.2f} of the notes, and delay some by up to {:.1f} s",
                               wires_.loss, wires_.longest_delay));
    later(a_while(), [this] { wires_.loss = wires_.longest_delay = 0; });
  }

  void retire(Process& process) {
    wires_.after(0, &process, [this, &process] {
      cluster_.trace("retire " + name_of(process.self));
      process.participant->membership.retire();
      process.is_leaving = true;
    });
  }

  // What the product does not promise to survive: see docs/reliability.md.
  bool has_excuse() const {
    std::map<JobId, Index> newest_known;
    bool has_worker = false;
    for (const Process* process : cluster_.seats) {
      if (!process->participant) continue;
      has_worker = has_worker || !process->self.is_ps();
      if (const SharedRoster& roster = process->participant->membership.roster()) {
        newest_known[roster->job()] = std::max(newest_known[roster->job()], roster->number());
      }
    }
    const auto is_dead = [](const Process* process) { return process->is_dead; };
    if (!has_worker) return true;
    std::set<JobId> doomed;
    for (const auto& [key, era] : cluster_.history.eras()) {
      if (key.second >= newest_known[key.first] && !can_change(*era.roster))
        doomed.insert(key.first);
    }
    for (const auto& [job, number] : newest_known) {
      const bool has_lost_folder =
          cluster_.shape.shares_folder && !cluster_.folder.marks.contains(job);
      if (number > 0 && !doomed.contains(job) && !has_lost_folder) return false;
    }
    // With no member left anywhere, a full set of seats founds a new job.
    const auto is_stuck = [](const Process* one) {
      return one->participant && one->participant->membership.is_member();
    };
    return std::any_of(cluster_.seats.begin(), cluster_.seats.begin() + first_seats(), is_dead) ||
           std::ranges::any_of(cluster_.seats, is_stuck);
  }

  bool can_change(const Roster& roster) const {
    int alive = 0;
    bool has_witness = false;
    bool has_member = false;  // A newcomer that never heard of its admission is none.
    for (const wire::Hello& member : roster) {
      const std::optional<Participant>& participant = cluster_.with_id(member.id())->participant;
      const SharedRoster known = participant ? participant->membership.roster() : nullptr;
      alive += participant && (!known || known->job() == roster.job()) ? 1 : 0;
      has_member = has_member || (known && known->job() == roster.job() && known->has(member.id()));
      has_witness = has_witness ||
                    (!participant && std::ranges::any_of(cluster_.seats, [&](const Process* one) {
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
  Tally& tally_;
  Wires& wires_ = cluster_.wires;
  Chance& chance_ = wires_.chance;
};

}  // namespace

void run_seed(std::uint64_t seed, bool traces, Tally& tally) {
  const Shape shape = random_shape(seed);
  Cluster cluster(seed, shape, traces);
  cluster.trace(fmt::format("{} workers and {} ps, {} to a host, {} a folder. Steps take {} s",
                            shape.workers, shape.ps_count, shape.per_host,
                            shape.shares_folder ? "with" : "without", shape.step_seconds));
  Storm(cluster, tally).run();
  tally.generations += std::ssize(cluster.history.eras());
  tally.most_workers = std::max<Index>(tally.most_workers, shape.workers);
}

}  // namespace trainerd::simulated
