// This sink writes the train folder's TensorBoard events, with tf_cnn_benchmarks' tags.

#include "daemon/report/events.h"
#include "daemon/report/sink.h"

namespace trainerd::report {
namespace {

Summary summary_of(const Evaluation& score) {
  Summary summary{};
  for (const Metric& metric : score.metrics_and_loss()) {
    if (metric.key == "balanced_top1") continue;
    const bool is_accuracy = metric.key.starts_with("top");
    summary.add_scalar("eval/" + (is_accuracy ? "Accuracy@" + metric.key.substr(3) : metric.key),
                       metric.value);
  }
  return summary;
}

class EventLog final : public Sink {
 public:
  EventLog(const config::RunConfig& config, const store::TrainFolder& folder)
      : config_(config), folder_(folder) {}

  void started(const RunStart& run) override {
    constexpr Index kMaxFileBytes = Index{256} << 20;
    // The last chief's events of this step stay, in case this chief is lost before its own.
    const Index next = run.step + 1;
    const Index next_validation = run.repeats_validation && !run.takes_over ? run.step : next;
    for (const Path& file : entries_of(folder_.path())) {
      std::error_code error;
      if (!is_event_file(file) || file_size(file, error) > kMaxFileBytes) continue;
      const std::string before = read_text(file, kMaxFileBytes);
      const std::optional<std::string> kept = events_before(before, next, next_validation);
      if (!kept) continue;
      if (events_before(*kept, run.step, next) != kept) logged_step_ = run.step;
      if (events_before(*kept, next, run.step) != kept) logged_validation_ = run.step;
      // The last chief may be frozen, not dead, with the file open. Replacing the file cuts it off.
      trimmed_[file] = *kept;
    }
    const Index first_step = run.repeats_step && logged_step_ != run.step ? run.step : next;
    log_ = std::make_unique<RecordLog>(folder_, next_event_file(folder_.path()),
                                       opening_records(first_step));
  }

  void flush() override {
    for (; !trimmed_.empty(); trimmed_.erase(trimmed_.begin()))
      folder_.publish_text(trimmed_.begin()->first, trimmed_.begin()->second);
    log_->flush();
  }

  void stepped(const StepReport& step) override {
    if (!is_logged(config_, step.step) || step.step == logged_step_) return;
    Summary summary{{config_.output.total_loss ? "total_loss" : "base_loss", step.loss()},
                    {"learning_rate", step.learning_rate}};
    if (config_.classifies()) {
      summary.add_scalar("top_1_accuracy", step.score.top1 / step.score.samples);
      summary.add_scalar("top_5_accuracy", step.score.top5 / step.score.samples);
    }
    summary.add_scalar("images_per_sec", step.speed.recent());
    log_->append(summary.record_at(step.step));
  }

  void validated(Index step, const Evaluation& score) override {
    if (step != logged_validation_) log_->append(summary_of(score).record_at(step));
  }

 private:
  const config::RunConfig& config_;
  const store::TrainFolder& folder_;
  Index logged_step_ = -1;  // An earlier file has the events of this step.
  Index logged_validation_ = -1;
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
