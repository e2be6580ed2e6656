#include <chrono>

#include "base/checksum.h"
#include "base/text.h"
#include "daemon/report/console.h"
#include "daemon/report/report.h"

namespace trainerd {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kClearLine = "\r\x1B[K";

// One line that fits 80 columns.
class Bar {
 public:
  explicit Bar(std::chrono::milliseconds period) : period_(period) {}

  // Nothing while the last one is fresh.
  std::optional<std::string> after(const StepReport& step, Index last_step) {
    // A plain mean at first, and then a moving one.
    const double weight = std::max(1 / ++steps_, 0.05);
    loss_ += weight * (step.base_loss() - loss_);
    seconds_ += weight * (step.speed.last_seconds() - seconds_);
    if (Clock::now() < next_draw_ && step.step < last_step) return std::nullopt;
    next_draw_ = Clock::now() + period_;

    constexpr Index kWidth = 16;
    const std::string filled(kWidth * step.step / last_step, '=');
    const double speed = step.speed.mean() > 0 ? step.speed.mean() : step.speed.recent();
    return fmt::format("[{:<{}}] {}/{}  loss {:.4g}  {:.1f} img/s  {} left", filled, kWidth,
                       step.step, last_step, loss_, speed,
                       format_duration(seconds_ * static_cast<double>(last_step - step.step)));
  }

 private:
  std::chrono::milliseconds period_;
  double steps_ = 0;
  double loss_ = 0;
  double seconds_ = 0;
  Clock::time_point next_draw_;
};

class ProgressFile final : public Report {
 public:
  explicit ProgressFile(const Path& path) : file_(File::for_rewriting(path)) {}

  void started(const RunStart& run) override { last_step_ = run.last_step; }
  void stepped(const StepReport& step) override try {
    // All are of one length, so that each covers the last.
    if (const auto line = bar_.after(step, last_step_))
      file_.write_at(0, bytes_of(fmt::format("{:<127}\n", *line)));
  } catch (const Failure&) {
    return;  // A run does not end for want of a picture.
  }
  void validated(Index /*step*/, const Evaluation& /*score*/) override {}
  void finished(const RunEnd& /*end*/) override {}

 private:
  File file_;
  Bar bar_{std::chrono::milliseconds(500)};
  Index last_step_ = 1;
};

class ProgressBar final : public Report {
 public:
  explicit ProgressBar(const Job& job) : job_(job) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() override {
    if (is_drawn_) print_now("\n");
  }

  void started(const RunStart& run) override {
    last_step_ = run.last_step;
    if (job_.eval_only || run.takes_over) return;
    print_now(fmt::format("{} on {}: {} of {} samples, on {}\n", job_.design.name, run.dataset,
                          count_of(run.last_step, "step"), job_.global_batch_size,
                          count_of(run.workers, "worker")));
  }

  void stepped(const StepReport& step) override {
    const std::optional<std::string> line = bar_.after(step, last_step_);
    if (!line) return;
    print_now(kClearLine + *line);
    is_drawn_ = true;
  }

  // A line of the log follows.
  void regrouped(const Regrouped& /*event*/) override { print_line(""); }

  void validated(Index step, const Evaluation& score) override {
    print_line(
        fmt::format("Step {}: {}", step, accuracy_lines(score, job_.input.balances_classes)));
  }
  void finished(const RunEnd& end) override { print_line(total_line(end.images_per_sec)); }

 private:
  void print_line(const std::string& line) {
    print_now((is_drawn_ ? kClearLine : "") + line);
    is_drawn_ = false;
  }

  const Job& job_;
  Index last_step_ = 1;
  Bar bar_{std::chrono::milliseconds(100)};
  bool is_drawn_ = false;
};

}  // namespace

std::unique_ptr<Report> make_progress_bar(const Job& job) {
  return std::make_unique<ProgressBar>(job);
}

std::unique_ptr<Report> make_progress_file(const Path& file) {
  return std::make_unique<ProgressFile>(file);
}

}  // namespace trainerd
