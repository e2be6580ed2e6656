#include "daemon/train/training.h"

#include <cmath>
#include <thread>

#include "base/log.h"
#include "base/text.h"
#include "daemon/launch/signals.h"
#include "daemon/train/description.h"
#include "daemon/train/open_data.h"
#include "daemon/train/run_features.h"
#include "daemon/train/step/async_stepper.h"

namespace trainerd::train {

Training::Training(const PreparedRun& run, WorkerContext& context)
    : run_(run),
      context_(context),
      config_(run.config),
      exchange_(context.exchange),
      worker_(*run.worker),
      epochs_(run.workload().epochs()),
      last_step_(run.last_step()),
      replica_(run, context),
      is_first_chief_(!run.has_joined && context.exchange.is_chief()),
      time_(!run.data.is_in_memory) {
  if (run.has_joined) return;
  member_since_ = run_.generation(exchange_).since;
  // The worker was sized for the job's first workers. If some are missing, connect() resizes it.
  if (exchange_.size() < run.first_workers) return;
  connected_generation_ = run_.generation(exchange_).number;
}

std::optional<ExitStatus> Training::run() {
  // The stepper has collectives under way, which must not outlive their generation.
  const std::shared_ptr<void> at_exit(nullptr, [this](void* /*none*/) { stepper_.reset(); });
  try {
    return run_generation();
  } catch (const InputFailure& failure) {
    end_early(failure);
  }
}

void Training::step_down() {
  chief_.reset();
  context_.claim.drop();
  is_first_chief_ = false;
}

std::optional<ExitStatus> Training::run_generation() {
  const Index since = run_.generation(exchange_).since;
  if (std::exchange(member_since_, since) != since) {
    step_down();
    replica_.discard_state();
  }
  if (!exchange_.is_chief()) step_down();
  connect();
  if (broadcast_from_chief(exchange_, was_already_finished())) {
    log_info(fmt::format("this run finished at step {}. Its weights are in {}", at_.step,
                         folder() != nullptr ? folder()->weights().string() : ""));
    return ExitStatus::done;
  }
  synchronize();
  if (broadcast_from_chief(exchange_, owes_validation())) validate();
  if (broadcast_from_chief(exchange_, exchange_.size() < config_.min_workers) && !is_over()) {
    return wait_for_workers();
  }
  cache_frozen_outputs(run_.workload(), is_over() ? 0 : last_step_ - at_.step, worker_, folder(),
                       exchange_);
  start_stepper();
  return take_steps();
}

// In a new generation the workers connect to each other again, and a new chief claims the folder.
void Training::connect() {
  const Generation generation = run_.generation(exchange_);
  if (std::exchange(connected_generation_, generation.number) == generation.number) return;
  exchange_.activity.set("regrouping");
  worker_.regroup();
  on_chief([&] {
    if (!config_.train_dir || folder() != nullptr) return;
    exchange_.activity.set("waiting for the train folder");
    context_.claim.take_over(*config_.train_dir, generation);
  });
}

bool Training::was_already_finished() const {
  std::error_code ignored;
  return is_first_chief_ && folder() != nullptr && is_over() && !run_.head &&
         std::filesystem::exists(folder()->weights(), ignored) &&
         report::metrics_say_done(folder()->metrics(), at_.step);
}

// Returns whether the run has rolled back to a checkpoint.
bool Training::synchronize() {
  const bool went_back = replica_.synchronize([&] { chief_.reset(); });
  since_comparison_.lap();
  on_chief([&] {
    if (!chief_) {
      chief_.emplace(run_, context_, replica_.progress, speed_, time_.split(), unsaved_best_,
                     std::exchange(is_first_chief_, false));
    }
    chief_->report_generation(replica_.progress);
  });
  return went_back;
}

void Training::start_stepper() {
  Stepper::Options options{last_step_, [this](const Position& at) { return learning_rate(at); },
                           [this](const Position& at) { return requests_at(at); }};
  if (!config_.is_asynchronous || exchange_.store() == nullptr) {
    stepper_ = make_lockstep(worker_, exchange_, std::move(options));
    return;
  }
  stepper_ = make_async_stepper(run_.workload(), worker_, exchange_, at_, std::move(options));
  replica_.set_servers(run_.generation(exchange_).servers);
}

std::optional<ExitStatus> Training::take_steps() {
  require_few_bad_records();
  stopwatch_.lap();
  do {
    while (!is_over()) {
      const ControlRequests requests = step().requests;
      require_few_bad_records();
      if (at_.step == last_step_) break;
      if ((requests.compare || requests.save || requests.stop) && !check_replicas()) continue;
      if (run_.workload().validates_at(at_)) validate();
      if (is_over()) break;
      if (requests.stop) return stop();
      if (requests.save) {
        if (chief_) stepper_->synchronize(true);
        sum_residuals();
        on_chief([&] { chief_->save(replica_.progress); });
      }
      if (requests.pause) return pause(), std::nullopt;
    }
  } while (!check_replicas());
  finish();
  return ExitStatus::done;
}

bool Training::is_over() const {
  return at_.step == last_step_ ||
         !config_.validation.reason_to_end(worker_.validation_history).empty();
}

// The last generation, or the last job, may have ended between a step and its validation.
bool Training::owes_validation() const {
  if (!chief_ || at_.step == last_step_ || !run_.workload().validates_at(at_)) return false;
  return chief_->owes_validation(at_.step);
}

StepResult Training::step() {
  const double decay_loss = decay_loss_to_report();  // It belongs to the weights before the update.
  worker_.trace.begin_step(at_.step + 1);
  const auto [result, overflowed] = stepper_->step(at_);
  if (!result.is_finite) {
    if (!overflowed) fail_on_divergence(at_.step + 1, result.score);
    log_info(fmt::format("step {} overflowed fp16 and changes nothing. The loss scale is now {}",
                         at_.step + 1, worker_.loss_scale.value_or(LossScale()).factor()));
  }
  const StepStats stats{result.score, decay_loss, learning_rate(at_)};
  replica_.progress = {epochs_.after(at_), stats};

  const bool is_timed = at_.step > config_.warmup_steps;
  if (is_timed) time_.add(result.time, exchange_.size(), result.longest_input_seconds);
  if (const auto& link = worker_.link_cost(); link && is_timed && !config_.is_asynchronous)
    time_.add_link(*link, result.time, exchange_.size(), result.is_timed);
  speed_.add(result.score.samples, stopwatch_.lap(), is_timed);
  if (chief_) chief_->report_step(replica_.progress);
  worker_.trace.end_step();
  if (report::is_logged(config_, at_.step)) speed_.restart_recent();
  return result;
}

ControlRequests Training::requests_at(const Position& at) {
  Group* group = exchange_.group();
  if (group != nullptr && launch::leave_was_requested()) group->retire();
  const bool is_time =
      config_.compare_seconds > 0 && since_comparison_.seconds() > config_.compare_seconds;
  return {.stop = launch::stop_was_requested(),
          .pause = group != nullptr && group->wants_pause(),
          .save = chief_ && chief_->is_save_due(at.step + 1),
          .compare = chief_ && is_time};
}

double Training::learning_rate(const Position& at) const {
  const Index progress = epochs_.progress(at);
  return config_.schedule.rate_at(progress, epochs_.steps(), progress + last_step_ - at.step);
}

// The weight decay's term costs a pass over the weights. So it is computed only at steps that are
// shown, and only by the chief and by workers that may have to replace the chief.
double Training::decay_loss_to_report() const {
  const Index step = at_.step + 1;
  const bool may_record = chief_ || (config_.train_dir && exchange_.group() != nullptr);
  const bool is_shown =
      may_record && (report::is_logged(config_, step) || report::is_printed(config_, step));
  return is_shown && config_.output.total_loss && config_.optimizer.has_l2_term()
             ? worker_.decay_loss()
             : 0;
}

void Training::validate() {
  if (!run_.data.validation) return;
  if (chief_) chief_->validating(at_.step);
  const Evaluation score = score_validation_split();
  if (!std::isfinite(score.loss)) fail_on_divergence(at_.step, score);
  // A head that was fitted again replaces the one that was validated before.
  if (at_.step == 0 && run_.head) worker_.validation_history = {};
  worker_.validation_history.add(at_.step, score.main().value, score.mean_loss());
  worker_.thresholds = score.thresholds;
  last_score_ = score;
  if (chief_) chief_->validated(at_.step, score);
  keep_unsaved_best();
  require_few_bad_records();
  stopwatch_.lap();
}

// The head's logits are known from its features, except to a worker that has joined since.
Evaluation Training::score_validation_split() {
  if (at_.step > 0 || !config_.fits_head) return worker_.validate();
  const std::vector<char> has_logits =
      all_gather(exchange_, static_cast<char>(run_.head.has_value()));
  const auto source = std::ranges::find(has_logits, 1);
  if (source == has_logits.end()) return worker_.validate();
  return worker_.validate_with(
      broadcast_scored(exchange_, static_cast<int>(source - has_logits.begin()),
                       run_.head ? run_.head->validation : report::ScoredSamples()));
}

void Training::keep_unsaved_best() {
  if (exchange_.group() == nullptr || !config_.train_dir) return;
  const Index step = broadcast_from_chief(exchange_, unsaved_best_.step);
  if (step == unsaved_best_.step) return;
  unsaved_best_ = {};
  if (step != at_.step) return;
  const std::span<const float> weights = worker_.result();
  unsaved_best_ = {step, {weights.begin(), weights.end()}, worker_.thresholds};
}

void Training::require_few_bad_records() const {
  if (const auto excess =
          too_many_bad_records(worker_.bad_records.count(), config_.input, run_.data))
    throw InputFailure(ExitStatus::bad_input, *excess);
}

// The workers compare their weights, so that corrupt ones are never saved. Returns false if they
// have had to roll back.
bool Training::check_replicas() {
  return !config_.sums_over_workers || exchange_.size() == 1 || !synchronize();
}

// This collective comes before a checkpoint.
void Training::sum_residuals() {
  if (!worker_.power_sgd || !broadcast_from_chief(exchange_, folder() != nullptr)) return;
  if (at_.step <= config_.optimizer.powersgd_start) return;
  exchange_.activity.set("adding up PowerSGD's residuals");
  worker_.power_sgd->sum_residuals(exchange_);
}

void Training::pause() {
  stepper_->synchronize(true);
  replica_.set_servers(std::nullopt);
}

std::optional<ExitStatus> Training::wait_for_workers() {
  const std::string shortage =
      fmt::format("the job has {}, and --min_workers is {}", count_of(exchange_.size(), "worker"),
                  config_.min_workers);
  sum_residuals();
  on_chief([&] {
    if (folder() != nullptr) chief_->save_now(at_);
    log_warning(fmt::format("{}. It {}waits for more at step {}", shortage,
                            folder() != nullptr ? "has saved, and " : "", at_.step));
  });
  for (const Stopwatch waited;; std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
    exchange_.activity.set("waiting for more workers");
    ControlRequests requests = requests_at(at_);
    requests.stop = requests.stop || waited.seconds() > config_.exchange_timeout_seconds;
    for (const ControlRequests& other : all_gather(exchange_, std::exchange(requests, {})))
      requests |= other;
    if (requests.pause) return std::nullopt;
    if (!requests.stop) continue;
    throw SharedError(config_.train_dir ? ExitStatus::stopped : ExitStatus::failed,
                      fmt::format("{}. {}", shortage,
                                  config_.train_dir ? "The same command goes on from the checkpoint"
                                                    : "With no --train_dir, nothing was saved"));
  }
}

void Training::finish() {
  if (at_.step == last_step_) {
    validate();
  } else {
    log_info(fmt::format("ending early at step {}, since {}", at_.step,
                         config_.validation.reason_to_end(worker_.validation_history)));
    // The out-of-fold predictions need the logits, which no checkpoint holds.
    if (config_.input.data.fold > 0) score_validation_split();
  }
  if (chief_) stepper_->synchronize(true);
  sum_residuals();
  on_chief([&] {
    const double speed = at_.step == 0 && run_.head ? run_.head->fit.images_per_sec : speed_.mean();
    const report::RunEnd end{at_.step, speed, worker_.bad_records.count(), time_.split()};
    chief_->finish(at_, end);
    time_.log_summary();
    const bool keeps_last = !config_.fine_tunes || worker_.validation_history.best_step == at_.step;
    if (last_score_ && keeps_last) log_uncertainty(*last_score_);
    if (end.bad_records > 0)
      log_warning(fmt::format("skipped {}", count_of(end.bad_records, "bad record")));
  });
}

// Under mpirun the first rank to exit ends the others, so all wait for the checkpoint.
ExitStatus Training::stop() {
  if (chief_) chief_->close_console();
  stepper_->synchronize(chief_.has_value());
  sum_residuals();
  on_chief([&] {
    if (folder() == nullptr) {
      throw Failure("stopped on request at step {}. With no --train_dir, nothing was saved",
                    at_.step);
    }
    chief_->save_now(at_);
    log_info(fmt::format(
        "stopped on request and saved step {}. The same command goes on from there", at_.step));
  });
  return ExitStatus::stopped;
}

void Training::end_early(const InputFailure& failure) {
  if (stepper_) stepper_->synchronize(chief_ && config_.train_dir);
  std::string message = failure.what();
  ExitStatus status = failure.status();
  if (config_.train_dir) {
    check_replicas();
    sum_residuals();
    on_chief([&] { chief_->save_now(at_); });
    message += fmt::format(". Step {} is saved, and the same command goes on from there", at_.step);
  } else if (status == ExitStatus::stopped) {
    status = ExitStatus::failed;
  }
  throw SharedError(status, message);
}

void Training::fail_on_divergence(Index step, const Score& score) const {
  const double loss = score.loss / score.samples;
  const char* gradient =
      config_.deterministic ? "not finite, or is too large for --deterministic," : "not finite";
  std::string message = std::isfinite(loss)
                            ? fmt::format("the gradient is {} at step {}, with a loss of {:.4g}",
                                          gradient, step, loss)
                            : fmt::format("the loss is not finite ({}) at step {}", loss, step);
  // No update has happened since the checkpoint, so a lower learning rate would not help.
  if (run_.origin.saved && at_ == run_.origin.start && at_.step > 0 && !std::isfinite(loss)) {
    throw SharedError(
        ExitStatus::failed,
        fmt::format("{}, the first after the checkpoint. Remove {} to go back further", message,
                    run_.origin.saved->checkpoint.string()));
  }
  message += config_.schedule.pieces.empty() ? ". Try a lower --init_learning_rate"
                                             : ". Try lower rates in the schedule";
  if (config_.train_dir) {
    message += fmt::format(", with --allow_changes to go on from the last good checkpoint in {}",
                           config_.train_dir->string());
  }
  throw SharedError(ExitStatus::failed, message);
}

void Training::on_chief(const std::function<void()>& work) const {
  with_shared_errors(exchange_, [&] {
    if (exchange_.is_chief()) work();
  });
}

}  // namespace trainerd::train
