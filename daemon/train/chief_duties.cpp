#include "daemon/train/chief_duties.h"

#include <thread>

#include "base/log.h"
#include "base/text.h"
#include "daemon/launch/signals.h"
#include "daemon/report/record_log.h"
#include "daemon/train/description.h"
#include "daemon/train/protection.h"
#include "models/io/weights.h"

namespace trainerd::train {
namespace {

constexpr const char* kWaitingForDisk = "waiting for the train folder";

}  // namespace

ChiefDuties::ChiefDuties(const PreparedRun& run, WorkerContext& context,
                         const RunProgress& progress, const report::Speed& speed,
                         const report::TimeSplit& time, UnsavedBest& best, bool is_first)
    : run_(run),
      config_(run.config),
      exchange_(context.exchange),
      folder_(context.claim.folder()),
      folder_is_stand_in_(context.claim.is_stand_in()),
      speed_(speed),
      time_(time),
      best_(best),
      reported_step_(progress.at.step) {
  exchange_.activity.set(kWaitingForDisk);
  if (!start_event(progress, is_first).repeats_validation) validated_step_ = progress.at.step;
  if (is_first) {
    if (folder_ != nullptr) check_disk_space();
    if (config_.output.trace_file) run_.worker->trace.start(*config_.output.trace_file);
    log_notices(run, exchange_.size());
    log_protection(run_.generation(exchange_), folder_ != nullptr);
    reported_generation_ = run_.generation(exchange_).number;
  }
  if (folder_ != nullptr) {
    saver_ = std::make_unique<CheckpointSaver>(
        *folder_, CheckpointSaver::Source{run_.model, *run_.worker, run_.join_config.record},
        config_.saving, run_.has_room_for_snapshot);
    // The last chief may have died while it wrote a checkpoint.
    owes_save_ = !is_first;
    open_files(progress, is_first);
  }
  consoles_.push_back(make_console(run, context.launcher));
  if (const Path& file = context.launcher.progress_file; !file.empty()) {
    consoles_.push_back(report::make_progress_file(file));
  }
  for (auto& console : consoles_) console->started(start_event(progress, is_first));
}

void ChiefDuties::check_disk_space() const {
  const store::TrainFolder& folder = *folder_;
  const Index residuals = run_.worker->power_sgd ? run_.model.learned_size * kFloatBytes : 0;
  const Index each = run_.workload().state_bytes() + residuals;
  const Index needed = (run_.origin.saved ? 1 : 2) * each;
  if (!folder.has_room_for(needed)) {
    throw BadInput(
        "the checkpoints of this run need {} more, which the disk or your quota at {} does not "
        "have. Make room, or choose another --train_dir",
        format_bytes(needed), folder.path().string());
  }
  const Index keep = config_.saving.keep;
  const Index more = keep + 1 - std::ssize(folder.checkpoint_steps());
  const Index wanted = more * each + 2 * run_.model.summed_size * kFloatBytes;
  if (keep == 0 || more <= 0 || folder.has_room_for(wanted)) return;
  log_warning(
      fmt::format("{} of {} each will not fit at {}. Make room, or lower --max_ckpts_to_keep",
                  count_of(keep, "checkpoint"), format_bytes(each), folder.path().string()));
}

report::RunStart ChiefDuties::start_event(const RunProgress& progress, bool is_first) const {
  const auto timed_steps = static_cast<double>(run_.last_step() - config_.warmup_steps);
  const auto epoch_steps = static_cast<double>(run_.workload().epochs().steps());
  report::RunStart start =
      describe_start(run_, exchange_, progress.at, run_.last_step(), timed_steps / epoch_steps);
  start.takes_over = !is_first;
  start.repeats_step = progress.last.has_value();
  start.repeats_validation = !is_first || progress.at.step == 0 ||
                             progress.at.step == run_.last_step() ||
                             run_.worker->validation_history.step != progress.at.step;
  return start;
}

// The last chief may or may not have logged the last step, so the files are told of it again.
void ChiefDuties::open_files(const RunProgress& progress, bool is_first) {
  store::TrainFolder& folder = *folder_;
  const store::RunRecord& record = run_.join_config.record;
  const bool is_on_disk = is_first ? run_.origin.saved &&
                                         run_.origin.saved->record.data == record.data &&
                                         run_.origin.saved->record.settings == record.settings
                                   : !folder.checkpoint_steps().empty() &&
                                         (progress.at != run_.origin.start || run_.has_joined);
  const auto attempt = [&](const std::function<void()>& write) {
    try {
      write();
    } catch (const Failure& failure) {
      if (is_first) throw;
      warn_of(failure);
    }
  };
  // The settings must be on disk before any step depends on them.
  if (!is_on_disk || (is_first && run_.head)) attempt([&] { saver_->save_now(progress.at); });
  attempt([&] { write_listings(); });
  attempt([&] {
    std::vector<std::unique_ptr<report::Sink>> files;
    files.push_back(report::make_metrics_log(config_, folder));
    files.push_back(config_.output.dialect == config::Dialect::summaries
                        ? report::make_summaries_log(info_of(run_))
                        : report::make_event_log(config_, folder));
    if (config_.output.paddle.save_dir)
      files.push_back(report::make_pass_saver(info_of(run_), folder));
    for (auto& file : files) {
      file->started(start_event(progress, is_first));
      if (progress.last) file->stepped(step_event(progress));
    }
    files_ = std::move(files);
    flush();
  });
}

void ChiefDuties::write_listings() {
  if (!owes_listings_) return;
  folder_->write_flags(config_.settings.as_flag_file());
  folder_->write_cluster(run_.generation(exchange_).members);
  owes_listings_ = false;
}

void ChiefDuties::flush() {
  exchange_.activity.set(kWaitingForDisk);
  write_listings();
  for (auto& file : files_) file->flush();
  // After a rollback, the copy may be of a step that the run has abandoned.
  if (!best_.weights.empty() && best_.step == run_.worker->validation_history.best_step)
    publish_weights(folder_->best_weights(), best_.weights, best_.thresholds);
  best_ = {};
  has_warned_ = false;
}

void ChiefDuties::flush_or_warn() try {
  if (folder_ != nullptr) flush();
} catch (const Failure& failure) {
  warn_of(failure);
}

void ChiefDuties::warn_of(const Failure& failure) {
  try {
    folder_->check_claim();
  } catch (const Failure&) {
    owes_save_ = true;  // No write can succeed any more, and a save tells all workers so.
    return;
  }
  if (!std::exchange(has_warned_, true)) report::warn_of_delayed_write(failure);
}

report::StepReport ChiefDuties::step_event(const RunProgress& progress) const {
  const StepStats stats = progress.last.value_or(StepStats());
  return {progress.at.step,    progress.at, stats.score, stats.decay_loss,
          stats.learning_rate, speed_,      time_};
}

void ChiefDuties::notify_sinks(const std::function<void(report::Sink&)>& event) {
  exchange_.activity.set("waiting to write its output");
  for (auto* sinks : {&consoles_, &files_}) {
    for (auto& sink : *sinks) event(*sink);
  }
}

void ChiefDuties::report_generation(const RunProgress& progress) {
  if (has_finished_) return;
  report_step(progress);
  const Generation generation = run_.generation(exchange_);
  if (std::exchange(reported_generation_, generation.number) == generation.number) return;
  owes_save_ |= std::exchange(has_asked_to_save_, false);
  const report::Regrouped event{progress.at.step, exchange_.size(), generation.cause,
                                generation.reason};
  owes_listings_ = true;
  flush_or_warn();
  notify_sinks([&](report::Sink& sink) { sink.regrouped(event); });
  const std::string line = fmt::format("{}. Going on from step {} with {}", event.reason,
                                       event.step, count_of(event.workers, "worker"));
  is_among(event.cause, {"join", "leave"}) ? log_info(line) : log_warning(line);
}

void ChiefDuties::report_step(const RunProgress& progress) {
  if (!progress.last || std::exchange(reported_step_, progress.at.step) == progress.at.step) return;
  notify_sinks([&](report::Sink& sink) { sink.stepped(step_event(progress)); });
}

void ChiefDuties::validating(Index step) {
  if (!has_finished_) notify_sinks([&](report::Sink& sink) { sink.validating(step); });
}

void ChiefDuties::validated(Index step, const Evaluation& score) {
  if (std::exchange(validated_step_, step) == step) return;
  notify_sinks([&](report::Sink& sink) { sink.validated(step, score); });
  const bool is_best =
      saver_ && config_.validation.keeps_best && run_.worker->validation_history.best_step == step;
  if (!is_best) return flush_or_warn();
  const std::span<const float> weights = run_.worker->result();
  try {
    publish_weights(folder_->best_weights(), weights, score.thresholds);
    best_ = {};
  } catch (const Failure& failure) {
    warn_of(failure);
    best_ = {step, {weights.begin(), weights.end()}, score.thresholds};
  }
}

// Asynchronous workers ask about several steps before the first one is saved, so a save that the
// clock calls for is requested only once.
bool ChiefDuties::is_save_due(Index step) {
  if (!saver_) return false;
  const Index every = config_.saving.every_steps;
  if (every > 0 && step % every == 0) return has_asked_to_save_ = true;
  return !has_asked_to_save_ && (has_asked_to_save_ = owes_save_ || saver_->is_due());
}

void ChiefDuties::save(const RunProgress& progress) {
  exchange_.activity.set(kWaitingForDisk);
  folder_->check_claim();
  if (files_.empty()) open_files(progress, false);
  flush_or_warn();  // A run that resumes from this checkpoint could not make up those writes.
  owes_save_ = has_asked_to_save_ = false;
  saver_->save(progress.at);
}

void ChiefDuties::save_now(const Position& at) {
  flush_or_warn();
  has_failed_to_save_ = true;
  saver_->save_now(at);
  owes_save_ = has_failed_to_save_ = false;
}

void ChiefDuties::finish(const Position& at, const report::RunEnd& end) {
  using namespace std::chrono_literals;
  if (has_finished_) return;
  // The result may be days of work, so a full disk gets some time for the user to free space.
  const double max_wait = config_.exchange_timeout_seconds / 2;
  std::optional<Stopwatch> waited;
  while (saver_) {
    try {
      write_results(at, end);
      break;
    } catch (const DiskFull& full) {
      if (launch::stop_was_requested() || (waited && waited->seconds() > max_wait)) throw;
      if (!waited) {
        log_warning(fmt::format("{}. Trying again for {}", full.what(), format_duration(max_wait)));
        waited.emplace();
      }
      std::this_thread::sleep_for(1s);
    }
  }
  has_finished_ = true;
  run_.worker->trace.finish();
  for (auto& console : consoles_) console->finished(end);
  if (folder_is_stand_in_) {
    log_warning_from_any_rank(fmt::format("the weights are in {}", folder_->weights().string()));
  }
}

// The metrics say "done" last, so that a run is known as finished only once all of it is on disk.
void ChiefDuties::write_results(const Position& at, const report::RunEnd& end) {
  const auto flush_unless_broken = [&] {
    try {
      flush();
    } catch (const DiskFull&) {
      throw;
    } catch (const Failure& failure) {
      folder_->check_claim();
      log_warning(failure.what());
    }
  };
  if (!has_logged_end_) {
    save_now(at);
    publish_final_weights(at);
    if (const int fold = config_.input.data.fold; fold > 0) {
      const Worker& worker = *run_.worker;
      folder_->publish_text(
          folder_->out_of_fold(),
          report::out_of_fold_header(worker.task()) +
              report::out_of_fold_rows(worker.task(), run_.data, *run_.data.validation,
                                       worker.last_validation, fold));
    }
    flush_unless_broken();
    for (auto& file : files_) file->finished(end);
    has_logged_end_ = true;
  }
  flush_unless_broken();
}

// Fine-tuning may end worse than it was on the way, or than the head that it began with.
void ChiefDuties::publish_final_weights(const Position& at) const {
  const config::ValidationHistory& history = run_.worker->validation_history;
  std::error_code ignored;
  const bool takes_best =
      config_.fine_tunes && history.best_step >= 0 &&
      (history.best_step == at.step || exists(folder_->best_weights(), ignored));
  if (takes_best) {
    log_info(fmt::format("keeping {}, whose {} of {:.4f} is the best",
                         history.best_step == 0
                             ? "the head on the frozen backbone"
                             : fmt::format("the fine-tuned weights of step {}", history.best_step),
                         config_.validation.metric, history.best_score));
  }
  if (!takes_best || history.best_step == at.step)
    return publish_weights(folder_->weights(), run_.worker->result(), run_.worker->thresholds);
  folder_->publish_text(folder_->weights(),
                        read_text(folder_->best_weights(), std::numeric_limits<Index>::max() / 2));
}

void ChiefDuties::publish_weights(const Path& target, std::span<const float> weights,
                                  const std::vector<double>& thresholds) const {
  exchange_.activity.set(kWaitingForDisk);
  config::WeightsMetadata metadata{config_.settings, run_.data.classes, std::nullopt};
  metadata.classes.task.thresholds = thresholds;
  folder_->publish(target, [&](const Path& draft) {
    write_weights(draft, run_.model, weights, config_.model_spec.scaling, metadata.to_metadata());
  });
}

}  // namespace trainerd::train
