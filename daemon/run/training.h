#pragma once

#include "daemon/report/time_watch.h"
#include "daemon/run/office.h"
#include "daemon/worker/stepper.h"

namespace trainerd {

// One worker's part in a run, through all the generations that it sees.
class Training {
 public:
  explicit Training(Setup& setup);

  // Trains in the current generation. All workers return the same: how the job ends, or nothing if
  // they have paused for a change of members. Throws Regrouping if the generation ends otherwise.
  std::optional<ExitStatus> run();
  // For a worker that has been left out.
  void step_down();

  const Replica& replica() const { return replica_; }

 private:
  std::optional<ExitStatus> run_generation();
  bool was_finished_before() const;
  bool settle();
  void start_stepper();
  std::optional<ExitStatus> take_steps();
  bool is_over() const;
  bool owes_validation() const;
  Outcome step();
  Wishes wishes_at(const Position& at);
  double learning_rate(const Position& at) const;
  double decay_loss_to_report() const;
  void validate();
  void require_few_bad_records() const;

  bool verify();
  void pause();
  std::optional<ExitStatus> wait_for_workers();
  void finish();
  ExitStatus stop();
  [[noreturn]] void end_early(const InputFailure& failure);
  [[noreturn]] void give_up(Index step, const Score& score) const;
  void on_chief(const std::function<void()>& work) const;

  Setup& setup_;
  const Job& job_;
  Exchange& exchange_;
  Worker& worker_;
  Epochs epochs_;
  Index last_step_;
  Replica replica_;
  const Position& at_ = replica_.progress.at;
  std::optional<Index> member_since_;
  bool is_first_chief_;

  Stopwatch stopwatch_;
  Stopwatch since_comparison_;
  Speed speed_;
  TimeWatch time_;
  std::unique_ptr<Stepper> stepper_;
  std::optional<Office> office_;  // Only the chief has it.
};

}  // namespace trainerd
