// This header has Training, the loop around the step: it decides when to validate, to save, to
// pause for a change of members, and to stop. The step itself is in step/step.cpp.
#pragma once

#include "daemon/report/time_watch.h"
#include "daemon/train/chief_duties.h"
#include "daemon/train/step/stepper.h"

namespace trainerd::train {

class Training {
 public:
  Training(const PreparedRun& run, WorkerContext& context);

  // Trains in the current generation. All workers return the same: how the job ends, or nothing if
  // they have paused for a change of members. Throws MembershipChange if a worker is lost.
  std::optional<ExitStatus> run();
  // A worker that has been left out of the job gives up the chief's duties and the train folder.
  void step_down();

  const Replica& replica() const { return replica_; }
  // Returns true on a chief whose last try at a checkpoint that could not wait has failed.
  bool has_failed_to_save() const { return chief_ && chief_->has_failed_to_save(); }

 private:
  std::optional<ExitStatus> run_generation();
  void connect();
  bool was_already_finished() const;
  bool synchronize();
  void start_stepper();
  std::optional<ExitStatus> take_steps();
  bool is_over() const;
  bool owes_validation() const;
  StepResult step();
  ControlRequests requests_at(const Position& at);
  double learning_rate(const Position& at) const;
  double decay_loss_to_report() const;
  void validate();
  Evaluation score_validation_split();
  void keep_unsaved_best();
  void require_few_bad_records() const;

  bool check_replicas();
  void sum_residuals();
  void pause();
  std::optional<ExitStatus> wait_for_workers();
  void finish();
  ExitStatus stop();
  [[noreturn]] void end_early(const InputFailure& failure);
  [[noreturn]] void fail_on_divergence(Index step, const Score& score) const;
  void on_chief(const std::function<void()>& work) const;
  const store::TrainFolder* folder() const { return context_.claim.folder(); }

  const PreparedRun& run_;
  WorkerContext& context_;
  const config::RunConfig& config_;
  Exchange& exchange_;
  Worker& worker_;
  Epochs epochs_;
  Index last_step_;
  Replica replica_;
  const Position& at_ = replica_.progress.at;
  std::optional<Index> member_since_;  // The worker has been in every generation from this one.
  Index connected_generation_ = 0;
  bool is_first_chief_;

  Stopwatch stopwatch_;
  Stopwatch since_comparison_;
  report::Speed speed_;
  report::TimeWatch time_;
  std::unique_ptr<Stepper> stepper_;
  UnsavedBest unsaved_best_;
  std::optional<Evaluation> last_score_;
  std::optional<ChiefDuties> chief_;  // Only the chief has it.
};

}  // namespace trainerd::train
