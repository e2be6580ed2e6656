#include "daemon/run/office.h"

#include <thread>

#include "base/disk_full.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/dialects/reports.h"
#include "daemon/launch/signals.h"
#include "daemon/run/description.h"
#include "models/weights.h"

namespace trainerd {
namespace {

constexpr const char* kWaitingForDisk = "waiting for the train folder";

}  // namespace

Office::Office(Setup& setup, const Progress& progress, const Speed& speed, const TimeSplit& time,
               bool is_first)
    : setup_(setup),
      speed_(speed),
      time_(time),
      last_step_(setup.last_step()),
      reported_step_(progress.at.step) {
  setup.exchange.activity.set(kWaitingForDisk);
  if (is_first) {
    if (setup.folder) check_room();
    if (setup.job.output.trace_file) setup.worker->trace.start(*setup.job.output.trace_file);
    give_notices(setup);
    generation_ = setup.generation().number;
  }
  if (setup.folder) {
    saver_ = std::make_unique<Saver>(*setup.folder,
                                     Saver::Source{setup.model, *setup.worker, setup.record()},
                                     setup.job.saving, setup.has_room_for_snapshot);
    // The last chief may have been writing one.
    owes_save_ = !is_first;
    is_first ? open_files(progress, true) : try_to_open_files(progress);
  }
  consoles_.push_back(make_console_report(setup));
  if (const Path& file = setup.launcher.progress_file; !file.empty()) {
    consoles_.push_back(make_progress_file(file));
  }
  for (auto& console : consoles_) console->started(start_of(progress, is_first));
}

void Office::check_room() const {
  const TrainFolder& folder = *setup_.folder;
  const Index each = setup_.workload().state_bytes();
  const Index needed = (setup_.saved ? 1 : 2) * each;
  if (!folder.has_room_for(needed)) {
    throw BadInput(
        "the checkpoints of this run need {} more, which the disk or your quota at {} does not "
        "have. Make room, or choose another --train_dir",
        format_bytes(needed), folder.path().string());
  }
  const Index keep = setup_.job.saving.keep;
  const Index more = keep + 1 - std::ssize(folder.checkpoint_steps());
  const Index wanted = more * each + 2 * setup_.model.summed_size * kFloatBytes;
  if (keep == 0 || more <= 0 || folder.has_room_for(wanted)) return;
  log_warning(
      fmt::format("{} of {} each will not fit at {}. Make room, or lower --max_ckpts_to_keep",
                  count_of(keep, "checkpoint"), format_bytes(each), folder.path().string()));
}

RunStart Office::start_of(const Progress& progress, bool is_first) const {
  const auto timed_steps = static_cast<double>(last_step_ - setup_.job.warmup_steps);
  const auto epoch_steps = static_cast<double>(setup_.workload().epochs().steps());
  RunStart run = describe_run(setup_, progress.at, last_step_, timed_steps / epoch_steps);
  run.takes_over = !is_first;
  run.repeats_step = progress.last.has_value();
  return run;
}

// The last chief may or may not have recorded the last step, so that is dropped and written again.
void Office::open_files(const Progress& progress, bool is_first) {
  TrainFolder& folder = *setup_.folder;
  const RunRecord record = setup_.record();
  const bool is_on_disk = is_first
                              ? setup_.saved && setup_.saved->record.data == record.data &&
                                    setup_.saved->record.settings == record.settings
                              : progress.at != setup_.start && !folder.checkpoint_steps().empty();
  // Settings are on disk before any step depends on them.
  if (!is_on_disk) save_now(progress.at);
  folder.write_flags(setup_.settings.as_flag_file());
  folder.write_cluster(setup_.generation().members);
  std::vector<std::unique_ptr<Report>> files;
  files.push_back(make_metrics_log(setup_.job, folder));
  files.push_back(setup_.settings.text("dialect") == "summaries"
                      ? make_summaries_log(setup_)
                      : make_event_log(setup_.job, folder));
  if (setup_.settings.has("save_dir")) files.push_back(make_pass_saver(setup_));
  for (auto& file : files) {
    file->started(start_of(progress, is_first));
    if (progress.last) file->stepped(report_of(progress));
  }
  files_ = std::move(files);
}

void Office::try_to_open_files(const Progress& progress) try {
  open_files(progress, false);
} catch (const Failure& failure) {
  log_warning(fmt::format("{}. Training goes on, and tries again at a checkpoint", failure.what()));
}

StepReport Office::report_of(const Progress& progress) const {
  const StepFacts facts = progress.last.value_or(StepFacts());
  return {progress.at.step,    progress.at, facts.score, facts.decay_loss,
          facts.learning_rate, speed_,      time_};
}

void Office::tell(const std::function<void(Report&)>& event) {
  setup_.exchange.activity.set("waiting to write its output");
  for (auto* reports : {&consoles_, &files_}) {
    for (auto& report : *reports) event(*report);
  }
}

void Office::regrouped(const Progress& progress) {
  report_step(progress);
  const Generation generation = setup_.generation();
  if (std::exchange(generation_, generation.number) == generation.number) return;
  owes_save_ |= std::exchange(has_asked_to_save_, false);
  const Regrouped event{progress.at.step, setup_.exchange.size(), generation.cause,
                        generation.reason};
  try {
    if (setup_.folder) setup_.folder->write_cluster(generation.members);
  } catch (const Failure& failure) {
    log_warning(failure.what());
  }
  tell([&](Report& report) { report.regrouped(event); });
  const std::string line = fmt::format("{}. Going on from step {} with {}", event.reason,
                                       event.step, count_of(event.workers, "worker"));
  is_among(event.cause, {"join", "leave"}) ? log_info(line) : log_warning(line);
}

void Office::report_step(const Progress& progress) {
  if (!progress.last || std::exchange(reported_step_, progress.at.step) == progress.at.step) return;
  tell([&](Report& report) { report.stepped(report_of(progress)); });
}

void Office::validating(Index step) {
  tell([&](Report& report) { report.validating(step); });
}

void Office::validated(Index step, const Evaluation& score) {
  if (std::exchange(validated_step_, step) == step) return;
  tell([&](Report& report) { report.validated(step, score); });
  if (!saver_ || !setup_.job.validation.keeps_best || setup_.worker->track_record.best_step != step)
    return;
  try {
    publish_weights(setup_.folder->best_weights());
  } catch (const Failure& failure) {
    log_warning(fmt::format("{}. The best weights so far are not kept", failure.what()));
  }
}

// Asynchronous workers ask for several steps before the first is saved.
bool Office::is_save_due(Index step) {
  if (!saver_) return false;
  const Index every = setup_.job.saving.every_steps;
  if (every > 0 && step % every == 0) return has_asked_to_save_ = true;
  return !has_asked_to_save_ && (has_asked_to_save_ = owes_save_ || saver_->is_due());
}

void Office::save(const Progress& progress) {
  setup_.exchange.activity.set(kWaitingForDisk);
  setup_.folder->check_claim();
  if (files_.empty()) try_to_open_files(progress);
  owes_save_ = has_asked_to_save_ = false;
  saver_->save(progress.at);
}

void Office::save_now(const Position& at) {
  setup_.exchange.activity.set(kWaitingForDisk);
  saver_->save_now(at);
  owes_save_ = false;
}

void Office::finish(const Position& at, const RunEnd& end) {
  using namespace std::chrono_literals;
  if (has_finished_) return;
  // A week's work is worth a wait for someone to make room.
  const double patience = setup_.job.exchange_timeout_seconds / 2;
  std::optional<Stopwatch> waited;
  while (saver_) {
    try {
      save_now(at);
      publish_weights(setup_.folder->weights());
      break;
    } catch (const DiskFull& full) {
      if (stop_was_requested() || (waited && waited->seconds() > patience)) throw;
      if (!waited) {
        log_warning(fmt::format("{}. Trying again for {}", full.what(), format_duration(patience)));
        waited.emplace();
      }
      std::this_thread::sleep_for(1s);
    }
  }
  has_finished_ = true;
  setup_.worker->trace.finish();
  tell([&](Report& report) { report.finished(end); });
  if (setup_.has_stand_in_folder) {
    log_warning_from_any_rank(
        fmt::format("the weights are in {}", setup_.folder->weights().string()));
  }
}

void Office::publish_weights(const Path& target) const {
  setup_.exchange.activity.set(kWaitingForDisk);
  const WeightFacts facts{setup_.settings, setup_.data.classes, std::nullopt};
  setup_.folder->publish(target, [&](const Path& draft) {
    write_weights(draft, setup_.model, setup_.worker->result(), setup_.job.design.scaling,
                  facts.as_metadata());
  });
}

}  // namespace trainerd
