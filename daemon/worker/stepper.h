#pragma once

#include "daemon/worker/worker.h"

namespace trainerd {

// How the workers of one generation take their steps: in lockstep, or through servers that hold the
// state.
class Stepper {
 public:
  struct Course {
    Index last_step;
    std::function<double(const Position&)> rate_at;
    std::function<Wishes(const Position&)> wishes_at;
  };

  virtual ~Stepper() = default;

  // Throws InputFailure.
  virtual Outcome compute(const Position& at) = 0;
  // One of these follows. `skip` is as the worker's.
  virtual void commit(const Position& at) = 0;
  [[nodiscard]] virtual bool skip(const Outcome& outcome) = 0;

  // The worker gets the newest state.
  virtual void refresh() {}
  // A collective, when no more steps will be taken. No outcome is under way after it.
  virtual void settle() {}
};

std::unique_ptr<Stepper> make_lockstep(Worker& worker, Stepper::Course course);

}  // namespace trainerd
