#include "base/stopwatch.h"
#include "daemon/train/step/worker.h"

namespace trainerd::train {
namespace {

class Lockstep final : public Stepper {
 public:
  Lockstep(Worker& worker, Exchange& exchange, Options options)
      : worker_(worker), exchange_(exchange), options_(std::move(options)) {}

  StepOutcome step(const Position& at) override {
    for (;; worker_.rebuild_reducer()) {
      stopwatch_.lap();
      const StepOutcome outcome = worker_.step(at, *this);
      if (!outcome.result.reducer_failed) return outcome;
    }
  }
  void synchronize(bool /*needs_state*/) override {}  // Each step leaves all workers up to date.

 private:
  StepResult agree(const Position& at, StepResult own, const InputErrors& errors) override {
    own.requests = options_.requests_at(at);
    own.time.total = stopwatch_.lap() + gather_seconds_;
    own.time.exchange += gather_seconds_;
    const std::vector<StepResult> results = all_gather(exchange_, own);
    gather_seconds_ = stopwatch_.lap();
    worker_.trace.mark("exchange", "agree");
    return worker_.combine(results, errors);
  }
  void update(const Position& at) override {
    if (options_.learning_rate_at) worker_.update(at, options_.learning_rate_at(at));
  }

  Worker& worker_;
  Exchange& exchange_;
  Options options_;
  Stopwatch stopwatch_;
  double gather_seconds_ = 0;  // An all-gather cannot carry its own time, so the next one does.
};

}  // namespace

std::unique_ptr<Stepper> make_lockstep(Worker& worker, Exchange& exchange,
                                       Stepper::Options options) {
  return std::make_unique<Lockstep>(worker, exchange, std::move(options));
}

void take_trial_step(Worker& worker, Exchange& exchange, const Position& at) {
  const std::optional<LossScale> loss_scale = worker.loss_scale;
  Lockstep(worker, exchange, {}).step(at);
  worker.loss_scale = loss_scale;
}

}  // namespace trainerd::train
