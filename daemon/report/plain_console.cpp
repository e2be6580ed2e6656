// Scripts read this output, so its words and spacing are those of tf_cnn_benchmarks.

#include "base/text.h"
#include "base/version.h"
#include "daemon/report/console.h"
#include "daemon/report/sink.h"

namespace trainerd::report {
namespace {

std::string devices(int workers, const std::string& kind) {
  if (workers == 1) return fmt::format("['/{}:0']", kind);
  std::vector<std::string> names(workers);
  for (int rank = 0; rank < workers; ++rank) {
    names[rank] = fmt::format("'/job:worker/replica:0/task:{}/{}:0'", rank, kind);
  }
  return fmt::format("[{}]", join(names, ", "));
}

std::string header(const RunStart& run) {
  const config::RunConfig& config = run.config;
  const std::string_view model = config.model_spec.name;
  const char* training_mode = run.validates ? "training + evaluation" : "training";
  std::string text;
  const auto line = [&](const char* label, const auto& value) {
    text += fmt::format("{:<13}{}\n", label, value);
  };
  line("trainerd:", kVersion);
  line("Model:", model == "lenet" ? "lenet5" : model);
  line("Dataset:", run.dataset);
  line("Mode:", config.eval_only ? "evaluation" : training_mode);
  line("SingleSess:", "False");
  line("Batch size:", fmt::format("{} global", config.global_batch_size));
  line("", fmt::format("{} per device", config.batch_size));
  line("Num batches:", run.last_step - config.warmup_steps);
  line("Num epochs:", fmt::format("{:.2f}", run.epochs));
  line("Devices:", devices(run.workers, run.device));
  line("NUMA bind:", "False");
  line("Data format:", config.output.data_format);
  line("Optimizer:", config.optimizer_name);
  line("Variables:", run.variable_update);
  line("AllReduce:", run.exchange);
  if (config.has_job_name || config.is_asynchronous)
    line("Sync:", config.is_asynchronous ? "False" : "True");
  return text + "==========\n";
}

class PlainConsole final : public Sink {
 public:
  explicit PlainConsole(const config::RunConfig& config) : config_(config) {}

  void started(const RunStart& run) override {
    workers_ = run.workers;
    last_step_ = run.last_step;
    if (run.takes_over) return;
    print_now(header(run));
    if (config_.eval_only) {
      print_now("Generating evaluation model\n");
      return;
    }
    if (run.last_step == 0) return;
    print_now("Generating training model\nInitializing graph\nRunning warm up\n");
    if (run.step >= config_.warmup_steps) end_warmup();
  }

  void regrouped(const Regrouped& event) override { workers_ = event.workers; }

  void stepped(const StepReport& step) override {
    if (step.step == config_.warmup_steps) end_warmup();
    if (!is_printed(config_, step.step)) return;
    // A step line gives one worker's speed. The total line gives the job's.
    std::string line = fmt::format("{}\timages/sec: {:.1f} +/- {:.1f} (jitter = {:.1f})\t{:.3f}",
                                   step.step - config_.warmup_steps, step.speed.mean() / workers_,
                                   step.speed.uncertainty() / workers_,
                                   step.speed.jitter() / workers_, step.loss());
    if (config_.output.training_accuracy) {
      line += fmt::format("\t{:.3f}\t{:.3f}", step.score.top1 / step.score.samples,
                          step.score.top5 / step.score.samples);
    }
    print_now(line + "\n");
  }

  void validating(Index step) override {
    print_now(fmt::format("{} evaluation at global_step {}\n",
                          step < last_step_ ? "Running" : "Done with training\nRunning final",
                          step));
  }

  void validated(Index step, const Evaluation& score) override {
    print_now(score_lines(score, config_));
    if (step < last_step_ && !config_.eval_only) print_now("Resuming training\n");
  }

  void finished(const RunEnd& end) override {
    print_now(fmt::format("{0}\n{1}{0}\n", std::string(64, '-'), total_line(end.images_per_sec)));
  }

 private:
  void end_warmup() const {
    print_now(
        fmt::format("Done warm up\nStep\tImg/sec\t{}{}\n",
                    config_.output.total_loss ? "total_loss" : "base_loss",
                    config_.output.training_accuracy ? "\ttop_1_accuracy\ttop_5_accuracy" : ""));
  }

  const config::RunConfig& config_;
  double workers_ = 1;
  Index last_step_ = 0;
};

}  // namespace

std::unique_ptr<Sink> make_plain_console(const config::RunConfig& config) {
  return std::make_unique<PlainConsole>(config);
}

}  // namespace trainerd::report
