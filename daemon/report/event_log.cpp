// This sink writes the train folder's TensorBoard events, with tf_cnn_benchmarks' tags.

#include "daemon/report/events.h"
#include "daemon/report/sink.h"

namespace trainerd::report {
namespace {

Summary summary_of(const Evaluation& score) {
  return {{"eval/Accuracy@1", score.top1 / score.samples},
          {"eval/Accuracy@5", score.top5 / score.samples},
          {"eval/loss", score.loss / score.samples}};
}

class EventLog final : public Sink {
 public:
  EventLog(const config::RunConfig& config, const store::TrainFolder& folder)
      : config_(config), folder_(folder) {}

  void started(const RunStart& run) override {
    constexpr Index kMaxFileBytes = Index{256} << 20;
    const Index first_step = run.step + (run.repeats_step ? 0 : 1);
    for (const Path& file : entries_of(folder_.path())) {
      std::error_code error;
      if (!is_event_file(file) || file_size(file, error) > kMaxFileBytes) continue;
      const std::string before = read_text(file, kMaxFileBytes);
      const std::optional<std::string> kept =
          events_before(before, first_step, run.step + (run.repeats_validation ? 0 : 1));
      // The last chief may be frozen, not dead, with the file open. Replacing the file cuts it off.
      if (kept && (*kept != before || run.takes_over)) trimmed_[file] = *kept;
    }
    log_ = std::make_unique<RecordLog>(folder_, next_event_file(folder_.path()),
                                       opening_records(first_step));
  }

  void flush() override {
    for (; !trimmed_.empty(); trimmed_.erase(trimmed_.begin()))
      folder_.publish_text(trimmed_.begin()->first, trimmed_.begin()->second);
    log_->flush();
  }

  void stepped(const StepReport& step) override {
    if (!is_logged(config_, step.step)) return;
    const Summary summary{{config_.output.total_loss ? "total_loss" : "base_loss", step.loss()},
                          {"learning_rate", step.learning_rate},
                          {"top_1_accuracy", step.score.top1 / step.score.samples},
                          {"top_5_accuracy", step.score.top5 / step.score.samples},
                          {"images_per_sec", step.speed.recent()}};
    log_->append(summary.record_at(step.step));
  }

  void validated(Index step, const Evaluation& score) override {
    log_->append(summary_of(score).record_at(step));
  }

 private:
  const config::RunConfig& config_;
  const store::TrainFolder& folder_;
  std::map<Path, std::string> trimmed_;  // These earlier files are yet to be replaced.
  std::unique_ptr<RecordLog> log_;
};

}  // namespace

std::unique_ptr<Sink> make_event_log(const config::RunConfig& config,
                                     const store::TrainFolder& folder) {
  return std::make_unique<EventLog>(config, folder);
}

void log_evaluation(const Path& folder, Index step, const Evaluation& score) {
  open_events_in(folder, std::nullopt).append(summary_of(score).record_at(step));
}

}  // namespace trainerd::report
