// A Stepper decides how the workers of one generation synchronize their steps. In lockstep they
// all-reduce, and all apply the same update. async_stepper.h has the other implementation.
#pragma once

#include "comm/exchange.h"
#include "daemon/report/time_watch.h"
#include "daemon/train/step/input.h"
#include "models/plan/program.h"

namespace trainerd::train {

class Worker;

// Any worker can ask that all of them do these things after a step.
struct ControlRequests {
  bool stop = false;
  bool pause = false;  // A pause lets processes join or leave.
  bool save = false;
  bool compare = false;  // The workers compare checksums of their weights.

  void operator|=(const ControlRequests& other) {
    *this = {stop || other.stop, pause || other.pause, save || other.save,
             compare || other.compare};
  }
};

// Workers all-gather this struct as raw bytes, so its layout is part of the wire format.
struct StepResult {
  Score score;
  bool is_finite = true;  // This covers the loss and all gradients.
  ControlRequests requests{};
  bool reducer_failed = false;  // Stepper::step never returns this.
  bool has_input_errors = false;
  report::TimeSplit time{};  // The times are summed over the workers.
  double longest_input_seconds = 0;
  bool is_timed = true;  // A GPU cannot tell its own work from its wait for the others.
};

struct StepOutcome {
  StepResult result;
  bool overflowed = false;  // fp16 overflowed, so the step only lowered the loss scale.
};

class Stepper {
 public:
  struct Options {
    Index last_step = 0;
    std::function<double(const Position&)> learning_rate_at{};  // A trial step has none.
    std::function<ControlRequests(const Position&)> requests_at = [](const Position&) {
      return ControlRequests();
    };
  };

  virtual ~Stepper() = default;

  // Takes a step, and returns the same outcome on all workers. Throws InputFailure.
  virtual StepOutcome step(const Position& at) = 0;
  // Waits for any steps in flight. With `needs_state`, this worker also gets the newest state.
  virtual void synchronize(bool needs_state) = 0;

 private:
  // Worker::step calls these two once it has the gradients. The first returns the result that
  // decides whether the second is called.
  friend class Worker;
  virtual StepResult agree(const Position& at, StepResult own, const InputErrors& errors) = 0;
  virtual void update(const Position& at) = 0;
};

std::unique_ptr<Stepper> make_lockstep(Worker& worker, Exchange& exchange,
                                       Stepper::Options options);
// Takes a step in lockstep that changes nothing, so that a benchmark can time it.
void take_trial_step(Worker& worker, Exchange& exchange, const Position& at);

}  // namespace trainerd::train
