#include "daemon/run/training.h"

#include <cmath>
#include <thread>

#include "base/log.h"
#include "base/text.h"
#include "daemon/launch/signals.h"
#include "daemon/run/description.h"
#include "daemon/worker/run_ahead.h"

namespace trainerd {

Training::Training(Setup& setup)
    : setup_(setup),
      job_(setup.job),
      exchange_(setup.exchange),
      worker_(*setup.worker),
      epochs_(setup.workload().epochs()),
      last_step_(setup.last_step()),
      replica_(setup),
      is_first_chief_(!setup.has_joined() && setup.exchange.is_chief()),
      time_(!setup.data.is_held) {
  if (!setup.has_joined()) member_since_ = setup.generation().since;
}

std::optional<ExitStatus> Training::run() {
  // Nothing of one generation's exchange may last into the next.
  const std::shared_ptr<void> at_exit(nullptr, [this](void* /*none*/) { stepper_.reset(); });
  try {
    return run_generation();
  } catch (const InputFailure& failure) {
    end_early(failure);
  }
}

void Training::step_down() {
  office_.reset();
  setup_.folder.reset();
  is_first_chief_ = false;
}

std::optional<ExitStatus> Training::run_generation() {
  const Index since = setup_.generation().since;
  if (std::exchange(member_since_, since) != since) {
    step_down();
    replica_.disown_state();
  }
  if (!exchange_.is_chief()) step_down();
  setup_.regroup();
  if (from_chief(exchange_, was_finished_before())) {
    log_info(fmt::format("this run finished at step {}. Its weights are in {}", at_.step,
                         setup_.folder ? setup_.folder->weights().string() : ""));
    return ExitStatus::done;
  }
  settle();
  if (from_chief(exchange_, owes_validation())) validate();
  if (from_chief(exchange_, exchange_.size() < job_.min_workers) && !is_over()) {
    return wait_for_workers();
  }
  start_stepper();
  return take_steps();
}

bool Training::was_finished_before() const {
  std::error_code ignored;
  return is_first_chief_ && setup_.folder && is_over() &&
         std::filesystem::exists(setup_.folder->weights(), ignored) &&
         metrics_say_done(setup_.folder->metrics(), at_.step);
}

// Returns whether the run has gone back to a checkpoint.
bool Training::settle() {
  const bool went_back = replica_.settle([&] { office_.reset(); });
  since_comparison_.lap();
  on_chief([&] {
    if (!office_) {
      office_.emplace(setup_, replica_.progress, speed_, time_.split(),
                      std::exchange(is_first_chief_, false));
    }
    office_->regrouped(replica_.progress);
  });
  return went_back;
}

void Training::start_stepper() {
  Stepper::Course course{last_step_, [this](const Position& at) { return learning_rate(at); },
                         [this](const Position& at) { return wishes_at(at); }};
  if (!job_.is_asynchronous || exchange_.store() == nullptr) {
    stepper_ = make_lockstep(worker_, std::move(course));
    return;
  }
  stepper_ = make_run_ahead(setup_.workload(), worker_, exchange_, at_, std::move(course));
  replica_.set_servers(setup_.generation().servers);
}

std::optional<ExitStatus> Training::take_steps() {
  require_few_bad_records();
  stopwatch_.lap();
  do {
    while (!is_over()) {
      const Wishes wishes = step().wishes;
      require_few_bad_records();
      if (at_.step == last_step_) break;
      if ((wishes.compare || wishes.save || wishes.stop) && !verify()) continue;
      if (setup_.workload().validates_at(at_)) validate();
      if (is_over()) break;
      if (wishes.stop) return stop();
      if (wishes.save) {
        if (office_) stepper_->refresh();
        on_chief([&] { office_->save(replica_.progress); });
      }
      if (wishes.pause) return pause(), std::nullopt;
    }
  } while (!verify());
  finish();
  return ExitStatus::done;
}

bool Training::is_over() const {
  return at_.step == last_step_ || !job_.validation.reason_to_end(worker_.track_record).empty();
}

// The last generation, or the last job, may have ended between a step and its validation.
bool Training::owes_validation() const {
  if (!office_ || at_.step == last_step_ || !setup_.workload().validates_at(at_)) return false;
  if (replica_.progress.last || at_.step == 0) return !office_->has_validated(at_.step);
  return worker_.track_record.step != at_.step;
}

Outcome Training::step() {
  worker_.trace.begin_step(at_.step + 1);
  const Outcome outcome = stepper_->compute(at_);
  if (!outcome.is_finite) {
    if (!stepper_->skip(outcome)) give_up(at_.step + 1, outcome.score);
    log_info(fmt::format("step {} overflowed fp16 and changes nothing. The loss scale is now {}",
                         at_.step + 1, worker_.loss_scale.value_or(LossScale()).factor()));
  }
  const StepFacts facts{outcome.score, decay_loss_to_report(), learning_rate(at_)};
  if (outcome.is_finite) stepper_->commit(at_);
  replica_.progress = {epochs_.after(at_), facts};

  const bool is_timed = at_.step > job_.warmup_steps;
  if (is_timed) time_.add(outcome.time, exchange_.size(), outcome.longest_input_seconds);
  speed_.add(outcome.score.samples, stopwatch_.lap(), is_timed);
  if (office_) office_->report_step(replica_.progress);
  worker_.trace.end_step();
  if (is_logged(job_, at_.step)) speed_.restart_recent();
  return outcome;
}

Wishes Training::wishes_at(const Position& at) {
  Group* group = exchange_.group();
  if (group != nullptr && leave_was_requested()) group->retire();
  const bool is_time =
      job_.compare_seconds > 0 && since_comparison_.seconds() > job_.compare_seconds;
  return {.stop = stop_was_requested(),
          .pause = group != nullptr && group->wants_pause(),
          .save = office_ && office_->is_save_due(at.step + 1),
          .compare = office_ && is_time};
}

double Training::learning_rate(const Position& at) const {
  const Index progress = epochs_.progress(at);
  return job_.schedule.rate_at(progress, epochs_.steps(), progress + last_step_ - at.step);
}

// It costs a pass over the weights, so only steps that are shown get it, and only where it may
// have to be recorded.
double Training::decay_loss_to_report() const {
  const Index step = at_.step + 1;
  const bool may_record = office_ || (job_.train_dir && exchange_.group() != nullptr);
  const bool is_shown = may_record && (is_logged(job_, step) || is_printed(job_, step));
  return is_shown && job_.output.total_loss && job_.optimizer.has_l2_term() ? worker_.decay_loss()
                                                                            : 0;
}

void Training::validate() {
  if (!setup_.data.validation) return;
  if (office_) office_->validating(at_.step);
  const Evaluation score = worker_.validate();
  if (!std::isfinite(score.loss)) give_up(at_.step, score);
  worker_.track_record.add(at_.step, score.top1 / score.samples);
  if (office_) office_->validated(at_.step, score);
  require_few_bad_records();
  stopwatch_.lap();
}

void Training::require_few_bad_records() const {
  if (const auto excess = excess_of_bad_records(setup_))
    throw InputFailure(ExitStatus::bad_input, *excess);
}

// Nothing is saved that the workers do not agree on. False if they have had to go back.
bool Training::verify() { return !job_.sums_over_workers || exchange_.size() == 1 || !settle(); }

void Training::pause() {
  stepper_->refresh();
  replica_.set_servers(std::nullopt);
}

std::optional<ExitStatus> Training::wait_for_workers() {
  const std::string lack = fmt::format("the job has {}, and --min_workers is {}",
                                       count_of(exchange_.size(), "worker"), job_.min_workers);
  on_chief([&] {
    if (setup_.folder) office_->save_now(at_);
    log_warning(fmt::format("{}. It {}waits for more at step {}", lack,
                            setup_.folder ? "has saved, and " : "", at_.step));
  });
  for (const Stopwatch waited;; std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
    exchange_.activity.set("waiting for more workers");
    Wishes wishes = wishes_at(at_);
    wishes.stop = wishes.stop || waited.seconds() > job_.exchange_timeout_seconds;
    for (const Wishes& other : gather(exchange_, std::exchange(wishes, {}))) wishes |= other;
    if (wishes.pause) return std::nullopt;
    if (!wishes.stop) continue;
    throw SharedError(job_.train_dir ? ExitStatus::stopped : ExitStatus::failed,
                      fmt::format("{}. {}", lack,
                                  job_.train_dir ? "The same command goes on from the checkpoint"
                                                 : "With no --train_dir, nothing was saved"));
  }
}

void Training::finish() {
  if (at_.step == last_step_) {
    validate();
  } else {
    log_info(fmt::format("ending early at step {}, since {}", at_.step,
                         job_.validation.reason_to_end(worker_.track_record)));
  }
  if (office_) stepper_->refresh();
  on_chief([&] {
    const RunEnd end{at_.step, speed_.mean(), worker_.bad_records.count(), time_.split()};
    office_->finish(at_, end);
    time_.log_summary();
    if (end.bad_records > 0)
      log_warning(fmt::format("skipped {}", count_of(end.bad_records, "bad record")));
  });
}

// Under mpirun the first rank to exit ends the others, so all wait for the checkpoint.
ExitStatus Training::stop() {
  if (office_) office_->close_console();
  stepper_->settle();
  if (office_) stepper_->refresh();
  on_chief([&] {
    if (!setup_.folder) {
      throw Failure("stopped on request at step {}. With no --train_dir, nothing was saved",
                    at_.step);
    }
    office_->save_now(at_);
    log_info(fmt::format(
        "stopped on request and saved step {}. The same command goes on from there", at_.step));
  });
  return ExitStatus::stopped;
}

void Training::end_early(const InputFailure& failure) {
  if (stepper_) stepper_->settle();
  std::string message = failure.what();
  ExitStatus status = failure.status();
  if (job_.train_dir) {
    verify();
    if (office_ && stepper_) stepper_->refresh();
    on_chief([&] { office_->save_now(at_); });
    message += fmt::format(". Step {} is saved, and the same command goes on from there", at_.step);
  } else if (status == ExitStatus::stopped) {
    status = ExitStatus::failed;
  }
  throw SharedError(status, message);
}

void Training::give_up(Index step, const Score& score) const {
  const double loss = score.loss / score.samples;
  const char* gradient =
      job_.deterministic ? "not finite, or is too large for --deterministic," : "not finite";
  std::string message = std::isfinite(loss)
                            ? fmt::format("the gradient is {} at step {}, with a loss of {:.4g}",
                                          gradient, step, loss)
                            : fmt::format("the loss is not finite ({}) at step {}", loss, step);
  // The loss comes from the weights alone, so no rate can mend those of a checkpoint.
  if (setup_.saved && at_ == setup_.start && at_.step > 0 && !std::isfinite(loss)) {
    throw SharedError(
        ExitStatus::failed,
        fmt::format("{}, the first after the checkpoint. Remove {} to go back further", message,
                    setup_.saved->checkpoint.string()));
  }
  message += job_.schedule.pieces.empty() ? ". Try a lower --init_learning_rate"
                                          : ". Try lower rates in the schedule";
  if (job_.train_dir) {
    message += fmt::format(", with --allow_changes to go on from the last good checkpoint in {}",
                           job_.train_dir->string());
  }
  throw SharedError(ExitStatus::failed, message);
}

void Training::on_chief(const std::function<void()>& work) const {
  together(exchange_, [&] {
    if (exchange_.is_chief()) work();
  });
}

}  // namespace trainerd
