// History is the simulator's checker. It sees what every process does, and throws Violation as soon
// as the run forks, loses a committed step, or counts a slice other than once.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <stdexcept>

#include "comm/membership/roster.h"

namespace trainerd::simulated {

class Violation : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// State stands in for a model. Its weights are a hash of all the gradients that were applied.
struct State {
  Index step = 0;
  std::uint64_t weights = 1;
  std::uint64_t rounding = 0;  // This models rounding, which depends on who took each step.

  std::uint64_t gradient(Index slice) const;
  State after(std::uint64_t gradient, Index generation) const;
  std::uint64_t checksum() const { return weights ^ rounding; }
};

class History {
 public:
  explicit History(Index slices) : slices_(slices) {}

  void installed(const SharedRoster& roster);
  // `went_back` says that no worker had a state, so the job went back to a checkpoint.
  void synced(const Roster& roster, const State& state, bool went_back);
  // `sum` holds how often each slice was counted, and then the gradient.
  void summed(const State& before, std::span<const std::int64_t> sum) const;
  void committed(const Roster& roster, const State& state);
  void finished(const State& state) const;

  struct GenerationLog {
    SharedRoster roster;
    // Each step has its checksum, and the number of workers that have committed it.
    std::map<Index, std::pair<std::uint64_t, int>> commits{};
    Index highest = -1;
    std::optional<Index> limit{};  // Once a later generation has begun, no commit may pass this.
  };
  const std::map<std::pair<JobId, Index>, GenerationLog>& generations() const {
    return generations_;
  }

 private:
  Index slices_;
  std::map<std::pair<JobId, Index>, GenerationLog> generations_;
  std::map<JobId, Index> durable_steps_;  // All workers have committed these steps.
};

}  // namespace trainerd::simulated
