// Scripts such as Paddle's plotcurve.py read this log, so its words and spacing are Paddle's.

#include <unistd.h>

#include <fmt/chrono.h>

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/report/console.h"
#include "daemon/report/dialect_sinks.h"
#include "daemon/report/record_log.h"
#include "models/io/paddle_pass.h"

namespace trainerd::report {
namespace {

void print_error_stream(std::string_view text) { print_to_log(printable_lines(text)); }

void log_like_glog(const char* source, const std::string& message) {
  const double now = unix_seconds();
  const auto seconds = static_cast<std::time_t>(now);
  std::tm local{};
  localtime_r(&seconds, &local);
  const auto micros = static_cast<Index>((now - static_cast<double>(seconds)) * 1e6);
  print_error_stream(fmt::format("I{:%m%d %H:%M:%S}.{:06} {:5} {}] {}\n", local, micros, getpid(),
                                 source, message));
}

double cost_of(const Score& score) { return score.loss / score.samples; }
std::string error_of(const Score& score) {
  return fmt::format("classification_error_evaluator={:g} ",
                     (score.samples - score.top1) / score.samples);
}

// Paddle calls an epoch a pass. Returns the number of the pass that ends at `at`, if one does.
std::optional<Index> pass_ended_at(const config::PaddleOutput& paddle, const Position& at) {
  if (at.offset > 0 || at.epoch == 0) return std::nullopt;
  return paddle.start_pass + at.epoch - 1;
}

class PaddleConsole final : public Sink {
 public:
  explicit PaddleConsole(const RunInfo& run) : run_(run), paddle_(run.config.output.paddle) {}

  void stepped(const StepReport& step) override {
    const Epochs epochs = run_.epochs();
    const Index samples = step.at.offset > 0 ? step.at.offset : epochs.samples;
    const Index batch = ceil_div(samples, epochs.batch_size);
    pass_ += step.score;
    period_ += step.score;
    if (batch % run_.config.output.display_every == 0) {
      if (paddle_.dot_period > 0) print_error_stream("\n");
      log_like_glog(
          "TrainerInternal.cpp:165",
          fmt::format(" Batch={} samples={} AvgCost={:g} CurrentCost={:g} Eval: {} CurrentEval: {}",
                      batch, samples, cost_of(pass_), cost_of(period_), error_of(pass_),
                      error_of(period_)));
      period_ = {};
    } else if (paddle_.dot_period > 0 && batch % paddle_.dot_period == 0) {
      print_error_stream(".");
    }
    const std::optional<Index> pass = pass_ended_at(paddle_, step.at);
    if (!pass) return;
    log_like_glog("TrainerInternal.cpp:182",
                  fmt::format(" Pass={} Batch={} samples={} AvgCost={:g} Eval: {}", *pass, batch,
                              samples, cost_of(pass_), error_of(pass_)));
    pass_ = period_ = {};
  }

  void validated(Index /*step*/, const Evaluation& score) override {
    if (!run_.config.eval_only) {
      return log_like_glog("Tester.cpp:115",
                           fmt::format(" Test samples={:.0f} cost={:g} Eval: {}", score.samples,
                                       cost_of(score), error_of(score)));
    }
    const std::string folder =
        run_.config.init_weights.value_or(config::WeightsRequest()).path.filename();
    const Index pass = parse_number<Index>(folder.substr(folder.find('-') + 1)).value_or(0);
    log_like_glog("Tester.cpp:249",
                  fmt::format(" Pass={} samples={:.0f} AvgCost={:g} Eval: {}", pass, score.samples,
                              cost_of(score), error_of(score)));
  }

  void finished(const RunEnd& end) override { print_now(total_line(end.images_per_sec)); }

 private:
  RunInfo run_;
  const config::PaddleOutput& paddle_;
  Score pass_;
  Score period_;
};

class PassSaver final : public Sink {
 public:
  PassSaver(const RunInfo& run, const store::TrainFolder& folder)
      : run_(run),
        train_folder_(folder),
        paddle_(run.config.output.paddle),
        config_text_(read_text_if_readable(paddle_.config_file)) {}

  void started(const RunStart& run) override { at_ = run.at; }
  void stepped(const StepReport& step) override {
    at_ = step.at;
    // Paddle saves a pass after it has tested it.
    if (!run_.data.validation || !run_.config.validation.is_due(run_.epochs(), at_)) save_if_due();
  }
  void validated(Index /*step*/, const Evaluation& /*score*/) override { save_if_due(); }

  void flush() override {
    if (!unsaved_pass_) return;
    save(pass_folder(*paddle_.save_dir, *unsaved_pass_));
    const Index earlier = *std::exchange(unsaved_pass_, std::nullopt) - paddle_.saving_period;
    unsaved_weights_ = {};
    std::error_code ignored;
    if (paddle_.save_only_one && earlier >= paddle_.start_pass)
      remove_all(pass_folder(*paddle_.save_dir, earlier), ignored);
  }

 private:
  // Only the newest pass that could not be saved stays in memory.
  void save_if_due() try {
    const std::optional<Index> pass = pass_ended_at(paddle_, at_);
    if (!pass || *pass % paddle_.saving_period != 0) return;
    const std::span<const float> weights = run_.result();
    unsaved_pass_ = pass;
    unsaved_weights_.assign(weights.begin(), weights.end());
    flush();
  } catch (const Failure& failure) {
    warn_of_delayed_write(failure);
  }

  void save(const Path& folder) const {
    log_like_glog("ParamUtil.cpp:99", fmt::format("Saving parameters to {}", folder.string()));
    train_folder_.check_claim();
    std::error_code ignored;
    create_directories(folder, ignored);
    remove(folder / "done", ignored);
    const auto write = [&](const std::string& name, std::string_view bytes) {
      train_folder_.publish_text(folder / name, bytes);
    };
    write_pass(run_.model, unsaved_weights_, write);
    const std::string name = paddle_.config_file.filename();
    if (config_text_) write(name, *config_text_);
    write("path.txt", name);
    write("done", "ok\n");
  }

  RunInfo run_;
  const store::TrainFolder& train_folder_;
  const config::PaddleOutput& paddle_;
  std::optional<std::string> config_text_;
  std::optional<Index> unsaved_pass_;
  std::vector<float> unsaved_weights_;
  Position at_;
};

}  // namespace

std::unique_ptr<Sink> make_paddle_console(const RunInfo& run) {
  return std::make_unique<PaddleConsole>(run);
}
std::unique_ptr<Sink> make_pass_saver(const RunInfo& run, const store::TrainFolder& folder) {
  return std::make_unique<PassSaver>(run, folder);
}

}  // namespace trainerd::report
