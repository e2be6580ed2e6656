#pragma once

#include "comm/group/settle.h"
#include "daemon/setup.h"

namespace trainerd {

// What the reports say of a step.
struct StepFacts {
  Score score;
  double decay_loss = 0;
  double learning_rate = 0;
};

// With the worker's tensors, this is all the state of a run.
struct Progress {
  Position at;
  std::optional<StepFacts> last{};  // Of the step before, unless that was before a checkpoint.
};

// Keeps this worker's state the same as the others'.
class Replica {
 public:
  explicit Replica(Setup& setup)
      : progress{setup.start}, setup_(setup), has_state_(!setup.has_joined()) {}

  Progress progress;

  bool has_state() const { return has_state_; }
  // It was left out of a generation, so the job's history may not be its own.
  void disown_state() { has_state_ = false; }
  // From here on these servers have a newer state than the worker. With none, the worker has it.
  void set_servers(std::optional<std::uint64_t> servers) { served_by_ = servers; }

  // A collective. All end with the state of the furthest step that any has committed, or else with
  // the last checkpoint's. `before_going_back` runs on the chief. Returns whether they went back.
  bool settle(const std::function<void()>& before_going_back);

 private:
  Standing standing() const;
  // Why no worker's state can be trusted, or "".
  std::string judge(const Settlement& settlement);
  bool go_back(const std::string& why, bool has_other_way, const std::function<void()>& before);
  void read(const std::optional<SavedRun>& saved);
  void copy_from(int source, bool has_the_same);

  Setup& setup_;
  bool has_state_;
  std::optional<std::uint64_t> served_by_;
  int corruptions_ = 0;
};

}  // namespace trainerd
