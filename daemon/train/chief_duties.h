// This header has ChiefDuties: the work that only the chief does. That is the output, the metrics,
// the checkpoints and the final weights. Any worker can take it over, because all workers hold the
// same state.
#pragma once

#include "daemon/report/sink.h"
#include "daemon/train/checkpoint_saver.h"
#include "daemon/train/replica.h"

namespace trainerd::train {

// If the best weights cannot be written, as on a full disk, every worker keeps a copy. Whichever is
// the chief by then writes it later.
struct UnsavedBest {
  Index step = -1;
  std::vector<float> weights{};
  std::vector<double> thresholds{};
};

class ChiefDuties {
 public:
  // The run's first chief refuses to start if it cannot write. A later one warns and trains on.
  ChiefDuties(const PreparedRun& run, WorkerContext& context, const RunProgress& progress,
              const report::Speed& speed, const report::TimeSplit& time, UnsavedBest& best,
              bool is_first);

  // Reports the generation, and any step that the last chief left unreported.
  void report_generation(const RunProgress& progress);
  // A step or a validation that was already reported is not reported again.
  void report_step(const RunProgress& progress);
  void validating(Index step);
  void validated(Index step, const Evaluation& score);
  bool owes_validation(Index step) const { return validated_step_ != step; }

  bool is_save_due(Index step);
  // `save` writes in the background. `save_now` waits for the disk, and throws Failure.
  void save(const RunProgress& progress);
  void save_now(const Position& at);
  bool has_failed_to_save() const { return has_failed_to_save_; }
  void finish(const Position& at, const report::RunEnd& end);
  // Ends the progress bar's line, so that a last message starts on a new one.
  void close_console() { consoles_.clear(); }

 private:
  void check_disk_space() const;
  void open_files(const RunProgress& progress, bool is_first);
  void write_listings();
  // Both write what is still owed to the train folder. The first throws Failure.
  void flush();
  void flush_or_warn();
  void warn_of(const Failure& failure);
  void write_results(const Position& at, const report::RunEnd& end);
  report::RunStart start_event(const RunProgress& progress, bool is_first) const;
  report::StepReport step_event(const RunProgress& progress) const;
  void notify_sinks(const std::function<void(report::Sink&)>& event);
  void publish_final_weights(const Position& at) const;
  void publish_weights(const Path& target, std::span<const float> weights,
                       const std::vector<double>& thresholds) const;

  const PreparedRun& run_;
  const config::RunConfig& config_;
  Exchange& exchange_;
  store::TrainFolder* folder_;  // This is null without --train_dir.
  bool folder_is_stand_in_;
  const report::Speed& speed_;
  const report::TimeSplit& time_;
  UnsavedBest& best_;
  Index reported_step_;
  Index validated_step_ = -1;
  Index reported_generation_ = 0;
  bool has_finished_ = false;  // The members may still change after the last step.
  bool has_logged_end_ = false;
  bool owes_save_ = false;
  bool owes_listings_ = true;  // The files `flags` and cluster.json are out of date.
  bool has_failed_to_save_ = false;
  bool has_warned_ = false;
  bool has_asked_to_save_ = false;
  std::unique_ptr<CheckpointSaver> saver_;
  std::vector<std::unique_ptr<report::Sink>> consoles_;
  std::vector<std::unique_ptr<report::Sink>> files_;
};

}  // namespace trainerd::train
