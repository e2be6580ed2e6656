// The progress bar. One sink draws it on a terminal, and another keeps it in a file, from which a
// node daemon serves `trainerd status` and the clients that follow a job.

#include <chrono>
#include <cmath>

#include "base/checksum.h"
#include "base/text.h"
#include "daemon/report/console.h"
#include "daemon/report/sink.h"

namespace trainerd::report {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kClearLine = "\r\x1B[K";

// Formats the bar as one line that fits 80 columns.
class ProgressLine {
 public:
  explicit ProgressLine(std::chrono::milliseconds period) : period_(period) {}

  void start(const RunStart& run) {
    last_step_ = run.last_step;
    epochs_ = run.config.is_benchmark() ? 0 : std::llround(std::ceil(run.epochs));
  }

  // Takes in a step, and returns whether it is time to draw the line again.
  bool add(const StepReport& step) {
    // The weight gives a plain mean over the first 20 steps, and a moving mean after them.
    const double weight = std::max(1 / ++steps_seen_, 0.05);
    loss_ += weight * (step.base_loss() - loss_);
    step_seconds_ += weight * (step.speed.last_seconds() - step_seconds_);
    speed_ = step.speed.mean() > 0 ? step.speed.mean() : step.speed.recent();
    at_ = step.at;
    if (Clock::now() < next_draw_ && at_.step < last_step_) return false;
    next_draw_ = Clock::now() + period_;
    return true;
  }

  std::string training() const {
    const auto steps_left = static_cast<double>(last_step_ - at_.step);
    return with_state(format_duration(step_seconds_ * steps_left) + " left");
  }
  std::string validating() const { return with_state("validating"); }

 private:
  std::string with_state(const std::string& state) const {
    constexpr Index kWidth = 10;
    if (steps_seen_ == 0) return state;
    // Epochs count from 1, and the last step of an epoch still belongs to it.
    const Index epoch = at_.epoch + (at_.offset > 0 ? 1 : 0);
    return fmt::format(
        "[{:<{}}] {}/{}  loss {:.4g}  {:.1f} img/s  {}{}",
        std::string(kWidth * at_.step / last_step_, '='), kWidth, at_.step, last_step_, loss_,
        speed_, state,
        epochs_ > 0 ? fmt::format("  epoch {}/{}", epoch, std::max(epoch, epochs_)) : "");
  }

  std::chrono::milliseconds period_;
  Clock::time_point next_draw_;
  Index last_step_ = 1;
  Index epochs_ = 0;  // A benchmark has none.
  Position at_;
  double steps_seen_ = 0;
  double loss_ = 0;
  double step_seconds_ = 0;
  double speed_ = 0;
};

// The model's name and the last top-1 accuracy go into files of their own, because a daemon of an
// earlier release shows all that the progress file holds.
class ProgressFile final : public Sink {
 public:
  explicit ProgressFile(Path path) : path_(std::move(path)) {}

  void started(const RunStart& run) override {
    line_.start(run);
    classifies_ = run.config.classifies();
    overwrite(path_.parent_path() / "model", run.config.model_spec.name);
  }
  void stepped(const StepReport& step) override {
    if (line_.add(step)) overwrite(path_, line_.training());
  }
  void validating(Index /*step*/) override { overwrite(path_, line_.validating()); }
  void validated(Index /*step*/, const Evaluation& score) override {
    if (classifies_)
      overwrite(path_.parent_path() / "top1", fmt::format("{}", score.top1 / score.samples));
    overwrite(path_, line_.training());
  }

 private:
  // Padding covers the previous text, so that a reader never finds the file truncated.
  static void overwrite(const Path& file, const std::string& text) try {
    File::for_updating(file).write_at(0, bytes_of(fmt::format("{:<127}\n", text)));
  } catch (const Failure&) {
    return;  // Training must not end because its progress cannot be shown.
  }

  Path path_;
  bool classifies_ = true;
  ProgressLine line_{std::chrono::milliseconds(500)};
};

class ProgressBar final : public Sink {
 public:
  explicit ProgressBar(const config::RunConfig& config) : config_(config) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() override {
    if (is_drawn_) print_now("\n");
  }

  void started(const RunStart& run) override {
    line_.start(run);
    if (config_.eval_only || run.takes_over || run.last_step == 0) return;
    print_now(fmt::format("{} on {}: {} of {} samples, on {}\n", config_.model_spec.name,
                          run.dataset, count_of(run.last_step, "step"), config_.global_batch_size,
                          count_of(run.workers, "worker")));
  }

  void stepped(const StepReport& step) override {
    if (line_.add(step)) draw(line_.training());
  }
  void validating(Index /*step*/) override { draw(line_.validating()); }

  // The bar makes way for the log line that announces the change.
  void regrouped(const Regrouped& /*event*/) override { print_line(""); }

  void validated(Index step, const Evaluation& score) override {
    print_line(fmt::format("Step {}: {}", step, score_lines(score, config_)));
  }
  void finished(const RunEnd& end) override { print_line(total_line(end.images_per_sec)); }

 private:
  void draw(const std::string& bar) {
    print_verbatim(kClearLine + bar);
    is_drawn_ = true;
  }
  void print_line(const std::string& line) {
    print_verbatim((is_drawn_ ? kClearLine : "") + printable_lines(line));
    is_drawn_ = false;
  }

  const config::RunConfig& config_;
  ProgressLine line_{std::chrono::milliseconds(100)};
  bool is_drawn_ = false;
};

}  // namespace

std::unique_ptr<Sink> make_progress_bar(const config::RunConfig& config) {
  return std::make_unique<ProgressBar>(config);
}

std::unique_ptr<Sink> make_progress_file(const Path& file) {
  return std::make_unique<ProgressFile>(file);
}

}  // namespace trainerd::report
