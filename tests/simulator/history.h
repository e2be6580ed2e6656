#pragma once

#include <map>
#include <optional>
#include <span>
#include <stdexcept>

#include "comm/group/roster.h"

namespace trainerd::simulated {

class Violation : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A model whose weights are a hash of all that went into them.
struct State {
  Index step = 0;
  std::uint64_t weights = 1;
  std::uint64_t rounding = 0;  // Stands for the last bits, which depend on who took each step.

  std::uint64_t gradient(Index slice) const;
  State after(std::uint64_t gradient, Index generation) const;
  std::uint64_t checksum() const { return weights ^ rounding; }
};

// Sees what all processes do, and throws Violation at the first thing that must not be.
class History {
 public:
  explicit History(Index slices) : slices_(slices) {}

  void installed(const SharedRoster& roster);
  // `went_back` if no worker had a state.
  void settled(const Roster& roster, const State& state, bool went_back);
  // `sum` has for each slice how often it was counted, and then the gradient.
  void summed(const State& before, std::span<const std::int64_t> sum) const;
  void committed(const Roster& roster, const State& state);
  void finished(const State& state) const;

  // By job and number.
  struct Era {
    SharedRoster roster;
    std::map<Index, std::pair<std::uint64_t, int>> commits{};  // The checksum, and by how many.
    Index highest = -1;

    std::optional<Index> limit{};  // Once a later one has begun.
  };
  const std::map<std::pair<JobId, Index>, Era>& eras() const { return eras_; }

 private:
  Index slices_;
  std::map<std::pair<JobId, Index>, Era> eras_;
  std::map<JobId, Index> floors_;  // The step that a job has for good, unless it goes back.
};

}  // namespace trainerd::simulated
