#pragma once

#include "daemon/worker/step_sum.h"
#include "daemon/worker/workload.h"
#include "models/program.h"

namespace trainerd {

// What a step came to, over all workers. They all get the same one.
struct Outcome {
  Score score;
  bool is_finite = true;  // The loss and the whole sum. If not, the step must not be committed.
  bool stop_requested = false;
};

// One replica of the model. A step is a function of its state and a position: which worker
// computes which slice does not enter into it.
class Worker {
 public:
  Worker(const Workload& workload, Plans&& plans, Exchange& exchange);

  // The model's tensors, then the optimizer's slots.
  std::span<float> state() const { return state_.as<float>(); }
  const Optimizer& optimizer() const { return optimizer_; }

  // Computes the step at `at` with the other workers. The state stays as it was, so the step can
  // still be dropped or done again.
  Outcome compute(const Position& at, const std::function<bool()>& wants_stop);
  // Applies the step that was last computed.
  void commit(const Position& at, double rate);

  // With the other workers, counting each validation sample once.
  Score validate();

 private:
  Score compute_slices(const Position& at);
  // This worker's slices of [0, samples).
  std::vector<Range> own_slices(Index samples) const;

  Workload workload_;
  const Job& job_;
  Exchange& exchange_;
  Optimizer optimizer_;
  Pages state_;
  Pages arena_;
  StepSum sum_;
  Loader loader_;
  std::map<std::pair<Mode, Index>, Program> programs_;
};

}  // namespace trainerd
