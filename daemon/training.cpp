#include "daemon/training.h"

#include <cmath>

#include "base/log.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "comm/agree.h"
#include "daemon/folder/class_metadata.h"
#include "daemon/folder/saver.h"
#include "daemon/job/opening.h"
#include "daemon/job/replicas.h"
#include "daemon/launch/signals.h"
#include "daemon/report/console.h"
#include "daemon/report/report.h"
#include "daemon/report/time_watch.h"
#include "daemon/sizing.h"
#include "daemon/worker/run_ahead.h"
#include "models/weights.h"

namespace trainerd {
namespace {

// Nothing while the limit holds.
std::optional<std::string> excess_of_bad_records(const Setup& setup) {
  const Index count = setup.worker->bad_records.count();
  const Index limit = setup.job.input.bad_record_limit(setup.data);
  if (count <= limit) return std::nullopt;
  return fmt::format(
      "the data has {} so far, and the limit is {}. `trainerd data check` lists them all. Repair "
      "them, raise --max_bad_records, or remove them and give --allow_changes",
      count_of(count, "bad record"), limit);
}

std::unique_ptr<Report> make_console_report(const Setup& setup) {
  return setup.launcher.output_is_terminal() ? make_progress_bar(setup.job)
                                             : make_plain_report(setup.job);
}

RunStart describe_run(const Setup& setup, Index last_step, double epochs) {
  return {.job = setup.job,
          .dataset = setup.data.name,
          .optimizer = setup.settings.text("optimizer"),
          .validates = setup.data.validation != nullptr,
          .workers = setup.exchange.size(),
          .device = setup.engine->traits().is_gpu ? "gpu" : "cpu",
          .exchange = setup.engine->traits().exchange,
          .variables = setup.settings.has("variable_update")
                           ? setup.settings.text("variable_update")
                       : setup.exchange.store() != nullptr ? "parameter_server"
                                                           : "replicated",
          .shows_sync = setup.settings.has("job_name") || setup.job.is_asynchronous,
          .step = setup.start.step,
          .last_step = last_step,
          .epochs = epochs};
}

class Training {
 public:
  explicit Training(Setup& setup)
      : setup_(setup),
        job_(setup.job),
        worker_(*setup.worker),
        epochs_(setup.workload().epochs()),
        last_step_(setup.last_step()),
        at_(setup.start) {}

  ExitStatus run() {
    if (from_chief(setup_.exchange, was_finished_before())) {
      log_info(fmt::format("this run finished at step {}. Its weights are in {}", at_.step,
                           setup_.folder ? setup_.folder->weights().string() : ""));
      return ExitStatus::done;
    }
    on_chief([&] { begin(); });
    if (job_.is_asynchronous && setup_.exchange.store() != nullptr) {
      const auto rate_at = [this](const Position& at) { return learning_rate(at); };
      run_ahead_.emplace(setup_.workload(), worker_, setup_.exchange, at_,
                         RunAhead::Course{last_step_, rate_at, stop_was_requested});
    }
    try {
      return take_steps();
    } catch (const InputFailure& failure) {
      end_early(failure);
    }
  }

 private:
  ExitStatus take_steps() {
    require_few_bad_records();
    stopwatch_.lap();
    while (at_.step < last_step_) {
      const Outcome outcome = step();
      require_few_bad_records();
      if (at_.step == last_step_) break;
      if (at_.offset == 0) validate();
      if (outcome.stop_requested) return stop();
      if (saver_) saver_->save_if_due(at_);
    }
    finish();
    return ExitStatus::done;
  }

  Outcome step() {
    const Outcome outcome =
        run_ahead_ ? run_ahead_->step() : worker_.compute(at_, stop_was_requested);
    if (!outcome.is_finite) skip_or_give_up(outcome);
    const double decay_loss = decay_loss_to_report();
    const double rate = learning_rate(at_);
    if (outcome.is_finite && !run_ahead_) worker_.commit(at_, rate);
    at_ = epochs_.after(at_);

    if (at_.step > job_.warmup_steps) time_.add(outcome.time, outcome.longest_input_seconds);
    speed_.add(outcome.score.samples, stopwatch_.lap(), at_.step > job_.warmup_steps);
    for (auto& report : reports_)
      report->stepped({at_.step, outcome.score, decay_loss, rate, speed_});
    if (is_logged(job_, at_.step)) speed_.restart_recent();
    return outcome;
  }

  void skip_or_give_up(const Outcome& outcome) {
    if (run_ahead_) run_ahead_->settle();
    if (run_ahead_ || !worker_.skip(outcome)) give_up(at_.step + 1, outcome.score);
    log_info(fmt::format("step {} overflowed fp16 and changes nothing. The loss scale is now {}",
                         at_.step + 1, worker_.loss_scale.value_or(LossScale()).factor()));
  }

  double learning_rate(const Position& at) const {
    const Index progress = epochs_.progress(at);
    return job_.schedule.rate_at(progress, epochs_.steps(), progress + last_step_ - at.step);
  }

  // It costs a pass over the weights, so only steps that are shown get it.
  double decay_loss_to_report() const {
    const Index step = at_.step + 1;
    const bool is_shown = !reports_.empty() && (is_logged(job_, step) || is_printed(job_, step));
    return is_shown && job_.output.total_loss ? worker_.decay_loss() : 0;
  }

  void validate() {
    if (!setup_.data.validation) return;
    for (auto& report : reports_) report->validating(at_.step);
    const Evaluation score = worker_.validate();
    if (!std::isfinite(score.loss)) give_up(at_.step, score);
    for (auto& report : reports_) report->validated(at_.step, score);
    require_few_bad_records();
    stopwatch_.lap();
  }

  bool was_finished_before() const {
    std::error_code ignored;
    return setup_.folder && at_.step == last_step_ &&
           std::filesystem::exists(setup_.folder->weights(), ignored) &&
           metrics_say_done(setup_.folder->metrics(), at_.step);
  }

  void begin() {
    give_notices();
    reports_.push_back(make_console_report(setup_));
    if (const Path& file = setup_.launcher.progress_file; !file.empty()) {
      reports_.push_back(make_progress_file(file));
    }
    if (setup_.folder) open_folder(*setup_.folder);
    const auto timed_steps = static_cast<double>(last_step_ - job_.warmup_steps);
    const RunStart run =
        describe_run(setup_, last_step_, timed_steps / static_cast<double>(epochs_.steps()));
    for (auto& report : reports_) report->started(run);
  }

  void give_notices() const {
    log_info(fmt::format("{} has {} parameters. {} with {}; {}", setup_.model.name,
                         setup_.model.parameter_count(), count_of(setup_.exchange.size(), "worker"),
                         count_of(setup_.machine.threads, "thread"),
                         setup_.engine->backend().description()));
    if (setup_.saved) log_info(fmt::format("resuming from {}", setup_.saved->checkpoint.string()));
    if (const auto notice = imbalance_notice(setup_.workload())) log_warning(*notice);
    if (const auto notice = update_mode_notice(setup_.settings, setup_.exchange.size()))
      log_info(*notice);
    if (job_.is_benchmark()) return;
    if (!setup_.folder)
      log_warning("there is no --train_dir, so nothing of this run will be saved");
    if (!setup_.data.validation) {
      log_warning(
          "the data has no validation part, so none is done. --validation_fraction holds one out");
    }
    warn_of_odd_classes(setup_.data, job_.input.balances_classes);
    if (setup_.data.is_held) return;
    const Shape input = setup_.model.input();
    log_info(fmt::format("{} of {} classes in {}, taken at {}x{} with --crop={} --flip={}",
                         count_of(epochs_.samples, "training image"), job_.classes,
                         setup_.data.format, input.w, input.h, setup_.settings.text("crop"),
                         setup_.settings.text("flip")));
  }

  void open_folder(TrainFolder& folder) {
    const RunRecord record = setup_.record();
    const auto state = [this] {
      if (run_ahead_) run_ahead_->refresh();
      return worker_.state();
    };
    saver_ = std::make_unique<Saver>(folder, Saver::Source{setup_.model, worker_, record, state},
                                     job_.saving, setup_.has_room_for_snapshot);
    // Settings are on disk before any step depends on them.
    if (!setup_.saved || setup_.saved->record.settings != record.settings ||
        setup_.saved->record.data != record.data) {
      saver_->save_now(at_);
    }
    folder.write_flags(setup_.settings.as_flag_file());
    std::vector<Member> workers;
    workers.reserve(setup_.machine.ranks.size());
    for (const Allotment& rank : setup_.machine.ranks)
      workers.push_back({rank.host.data(), rank.pid});
    folder.write_cluster(workers, setup_.exchange.ps_members());
    reports_.push_back(make_metrics_log(job_, folder.metrics()));
    reports_.push_back(make_event_log(job_, folder.path()));
  }

  void finish() {
    validate();
    on_chief([&] {
      if (saver_) {
        saver_->save_now(at_);
        Metadata more = metadata_of(setup_.data.classes);
        if (job_.input.centre_share < 1)
          more["eval_crop_fraction"] = setup_.settings.text("eval_crop_fraction");
        write_weights(setup_.folder->weights(), setup_.model, worker_.state(),
                      job_.zoo_entry->scaling, more);
      }
      const RunEnd end{at_.step, speed_.mean(), worker_.bad_records.count(), time_.split()};
      for (auto& report : reports_) report->finished(end);
      time_.log_summary();
      if (end.bad_records > 0)
        log_warning(fmt::format("skipped {}", count_of(end.bad_records, "bad record")));
    });
  }

  void require_few_bad_records() const {
    if (const auto excess = excess_of_bad_records(setup_))
      throw InputFailure(ExitStatus::bad_input, *excess);
  }

  [[noreturn]] void end_early(const InputFailure& failure) {
    reports_.clear();
    if (run_ahead_) run_ahead_->settle();
    std::string message = failure.what();
    ExitStatus status = failure.status();
    if (job_.train_dir) {
      on_chief([&] { saver_->save_now(at_); });
      message +=
          fmt::format(". Step {} is saved, and the same command goes on from there", at_.step);
    } else if (status == ExitStatus::stopped) {
      status = ExitStatus::failed;
    }
    throw SharedError(status, message);
  }

  // Under mpirun the first rank to exit ends the others, so all wait for the checkpoint.
  ExitStatus stop() {
    reports_.clear();
    if (run_ahead_) run_ahead_->settle();
    on_chief([&] {
      if (!saver_) {
        throw Failure("stopped on request at step {}. With no --train_dir, nothing was saved",
                      at_.step);
      }
      saver_->save_now(at_);
      log_info(
          fmt::format("stopped on request and saved step {}. The same command goes on from "
                      "there",
                      at_.step));
    });
    return ExitStatus::stopped;
  }

  [[noreturn]] void give_up(Index step, const Score& score) const {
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

  void on_chief(const std::function<void()>& work) const {
    together(setup_.exchange, [&] {
      if (setup_.exchange.is_chief()) work();
    });
  }

  Setup& setup_;
  const Job& job_;
  Worker& worker_;
  Epochs epochs_;
  Index last_step_;
  Position at_;
  Stopwatch stopwatch_;
  Speed speed_;
  TimeWatch time_{setup_.exchange.size(), !setup_.data.is_held};
  std::optional<RunAhead> run_ahead_;
  std::unique_ptr<Saver> saver_;
  std::vector<std::unique_ptr<Report>> reports_;
};

}  // namespace

ExitStatus train(Setup& setup) { return Training(setup).run(); }

void evaluate(Setup& setup) {
  const auto report = setup.exchange.is_chief() ? make_console_report(setup) : nullptr;
  if (report) {
    report->started(
        describe_run(setup, ceil_div(setup.data.validation->size(), setup.job.batch_size), 1));
    print_now(fmt::format("Successfully loaded model from {}.\n",
                          setup.saved && !setup.evaluates_given_weights()
                              ? setup.saved->checkpoint.string()
                              : setup.settings.text("init_weights")));
  }
  Stopwatch stopwatch;
  const Evaluation score = setup.worker->validate();
  if (const auto excess = excess_of_bad_records(setup))
    throw SharedError(ExitStatus::bad_input, *excess);
  if (!std::isfinite(score.loss)) {
    throw SharedError(ExitStatus::failed, "these weights give a loss that is not finite");
  }
  if (report) {
    report->validated(setup.start.step, score);
    report->finished(
        {setup.start.step, score.samples / stopwatch.lap(), setup.worker->bad_records.count()});
  }
}

}  // namespace trainerd
