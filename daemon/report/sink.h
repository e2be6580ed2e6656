// This header has the events of a run, and Sink, the interface that receives them. The console,
// metrics.jsonl and TensorBoard's file are sinks. Only the chief has any.
#pragma once

#include "daemon/config/run_config.h"
#include "daemon/report/speed.h"
#include "daemon/report/time_watch.h"
#include "daemon/store/train_folder.h"
#include "models/task/task.h"

namespace trainerd::report {

// A head was fitted to a frozen backbone before step 1.
struct HeadFit {
  double regularization = 0;
  double logit_scale = 1;
  double seconds = 0;  // This includes the backbone's pass over the images.
  double images_per_sec = 0;
};

struct RunStart {
  const config::RunConfig& config;
  std::string dataset;
  bool validates;
  int workers;
  std::string device;
  std::string exchange;
  std::string variable_update;
  Index step;  // This is above 0 in a run that resumes.
  Position at;
  Index last_step;
  double epochs;
  bool takes_over = false;          // This chief replaces another in a job that is already running.
  bool repeats_step = false;        // The sinks are about to be told of `step` itself again.
  bool repeats_validation = false;  // Any validation that is due at `step` is about to be done.
  std::optional<HeadFit> head{};
};

// Workers have joined or left.
struct Regrouped {
  Index step;
  int workers;
  std::string cause;   // This is one word, for scripts.
  std::string reason;  // This is a phrase, for people.
};

struct StepReport {
  Index step;   // Steps count from 1, and include the warm-up.
  Position at;  // This is the position after the step.
  Score score;
  double decay_loss;  // This is 0 at steps that no line or metric shows.
  double learning_rate;
  const Speed& speed;
  const TimeSplit& time;  // This covers all steps that this chief has seen.

  double base_loss() const { return score.loss / score.samples; }
  double loss() const { return base_loss() + decay_loss; }
};

struct RunEnd {
  Index step;
  double images_per_sec;
  Index bad_records;
  TimeSplit time{};
};

class Sink {
 public:
  virtual ~Sink() = default;
  virtual void started(const RunStart& /*run*/) {}
  virtual void regrouped(const Regrouped& /*event*/) {}
  virtual void stepped(const StepReport& /*step*/) {}
  virtual void validating(Index /*step*/) {}
  virtual void validated(Index /*step*/, const Evaluation& /*score*/) {}
  virtual void finished(const RunEnd& /*end*/) {}
  // Tries again to write the records that wait in memory, as after a full disk. Throws Failure.
  virtual void flush() {}
};

// Says whether a step goes into the metrics.
inline bool is_logged(const config::RunConfig& config, Index step) {
  return step % config.output.display_every == 0;
}
// Says whether a step gets a line of output. Lines count the steps from the end of the warm-up.
inline bool is_printed(const config::RunConfig& config, Index step) {
  const Index timed = step - config.warmup_steps;
  return timed == 1 || (timed > 0 && timed % config.output.display_every == 0);
}

// These two write standard output: in tf_cnn_benchmarks' form, or for a terminal.
std::unique_ptr<Sink> make_plain_console(const config::RunConfig& config);
std::unique_ptr<Sink> make_progress_bar(const config::RunConfig& config);
// This one keeps the progress bar's line in a file, for the node daemon to show.
std::unique_ptr<Sink> make_progress_file(const Path& file);
// These two first drop what an earlier process logged past the step that the run resumes from.
std::unique_ptr<Sink> make_metrics_log(const config::RunConfig& config,
                                       const store::TrainFolder& folder);
std::unique_ptr<Sink> make_event_log(const config::RunConfig& config,
                                     const store::TrainFolder& folder);

// Writes one TensorBoard event into --eval_dir.
void log_evaluation(const Path& folder, Index step, const Evaluation& score);
// Returns the metrics and the loss of the last validation in metrics.jsonl, without their titles.
std::vector<Metric> last_validation_in(const Path& file);
// Returns true if the metrics end by saying that the run finished at `step`.
bool metrics_say_done(const Path& file, Index step);

}  // namespace trainerd::report
