#pragma once

#include <memory>
#include <string>

#include "base/file.h"
#include "daemon/job/job.h"
#include "daemon/report/speed.h"
#include "daemon/worker/worker.h"

namespace trainerd {

class TrainFolder;

struct RunStart {
  const Job& job;
  std::string dataset;
  std::string optimizer;
  bool validates;
  int workers;
  std::string device;
  std::string exchange;
  std::string variables;
  bool shows_sync;
  Index step;  // Above 0 when it resumes.
  Position at;
  Index last_step;
  double epochs;
  bool takes_over = false;    // From another chief of this job.
  bool repeats_step = false;  // The files are about to be told of `step` itself again.
};

struct Regrouped {
  Index step;
  int workers;
  std::string cause;  // One word.
  std::string reason;
};

struct StepReport {
  Index step;   // Counted from 1, warm-up included.
  Position at;  // After it.
  Score score;
  double decay_loss;  // Zero at steps that no line or metric shows.
  double learning_rate;
  const Speed& speed;
  const TimeSplit& time;  // Of all steps that this chief has seen.

  double base_loss() const { return score.loss / score.samples; }
  double loss() const { return base_loss() + decay_loss; }
};

struct RunEnd {
  Index step;
  double images_per_sec;
  Index bad_records;
  TimeSplit time{};
};

// Where a run's progress goes. Only the chief has any.
class Report {
 public:
  virtual ~Report() = default;
  virtual void started(const RunStart& run) = 0;
  virtual void regrouped(const Regrouped& /*event*/) {}
  virtual void stepped(const StepReport& step) = 0;
  virtual void validating(Index /*step*/) {}
  virtual void validated(Index step, const Evaluation& score) = 0;
  virtual void finished(const RunEnd& end) = 0;
};

// Whether a step goes into the metrics, and whether it gets a line. Lines count from the warm-up.
inline bool is_logged(const Job& job, Index step) { return step % job.output.display_every == 0; }
inline bool is_printed(const Job& job, Index step) {
  const Index timed = step - job.warmup_steps;
  return timed == 1 || (timed > 0 && timed % job.output.display_every == 0);
}

// Standard output, in tf_cnn_benchmarks' form or for a terminal.
std::unique_ptr<Report> make_plain_report(const Job& job);
std::unique_ptr<Report> make_progress_bar(const Job& job);
// The bar's line, written over again and again.
std::unique_ptr<Report> make_progress_file(const Path& file);
// Both drop what an earlier process recorded past the step that the run resumes from.
std::unique_ptr<Report> make_metrics_log(const Job& job, const TrainFolder& folder);
std::unique_ptr<Report> make_event_log(const Job& job, const TrainFolder& folder);

// For --eval_dir.
void log_evaluation(const Path& folder, Index step, const Evaluation& score);

// True if the metrics end with the run's having finished at `step`.
bool metrics_say_done(const Path& file, Index step);

}  // namespace trainerd
