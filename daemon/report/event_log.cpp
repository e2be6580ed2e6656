#include "daemon/report/events.h"
#include "daemon/report/report.h"

namespace trainerd {
namespace {

Summary summary_of(const Evaluation& score) {
  return {{"eval/Accuracy@1", score.top1 / score.samples},
          {"eval/Accuracy@5", score.top5 / score.samples},
          {"eval/loss", score.loss / score.samples}};
}

// With tf_cnn_benchmarks' tags.
class EventLog final : public Report {
 public:
  EventLog(const Job& job, const TrainFolder& folder) : job_(job), folder_(folder) {}

  void started(const RunStart& run) override {
    constexpr Index kMostFileBytes = Index{256} << 20;
    const Index first_step = run.step + (run.repeats_step ? 0 : 1);
    for (const Path& file : entries_of(folder_.path())) {
      std::error_code error;
      if (!is_event_file(file) || file_size(file, error) > kMostFileBytes) continue;
      const std::string before = read_text(file, kMostFileBytes);
      const std::optional<std::string> kept = events_before(before, run.step == 0 ? 0 : first_step);
      // The last chief may only be frozen, with the file open.
      if (kept && (*kept != before || run.takes_over)) folder_.publish_text(file, *kept);
    }
    journal_ = std::make_unique<Journal>(folder_, next_event_file(folder_.path()),
                                         opening_records(first_step));
  }

  void stepped(const StepReport& step) override {
    if (!is_logged(job_, step.step)) return;
    const Summary summary{{job_.output.total_loss ? "total_loss" : "base_loss", step.loss()},
                          {"learning_rate", step.learning_rate},
                          {"top_1_accuracy", step.score.top1 / step.score.samples},
                          {"top_5_accuracy", step.score.top5 / step.score.samples},
                          {"images_per_sec", step.speed.recent()}};
    journal_->append(summary.record_at(step.step));
  }

  void validated(Index step, const Evaluation& score) override {
    journal_->append(summary_of(score).record_at(step));
  }
  void finished(const RunEnd& /*end*/) override {}

 private:
  const Job& job_;
  const TrainFolder& folder_;
  std::unique_ptr<Journal> journal_;
};

}  // namespace

std::unique_ptr<Report> make_event_log(const Job& job, const TrainFolder& folder) {
  return std::make_unique<EventLog>(job, folder);
}

void log_evaluation(const Path& folder, Index step, const Evaluation& score) {
  open_events_in(folder, std::nullopt).append(summary_of(score).record_at(step));
}

}  // namespace trainerd
