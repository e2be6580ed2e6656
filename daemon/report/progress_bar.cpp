#include <chrono>
#include <cmath>

#include "base/text.h"
#include "daemon/report/console.h"
#include "daemon/report/report.h"

namespace trainerd {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kClearLine = "\r\x1B[K";

std::string duration_text(double seconds) {
  const Index whole = std::llround(seconds);
  if (whole >= 86400) return fmt::format("{}d {}h", whole / 86400, whole / 3600 % 24);
  if (whole >= 3600) return fmt::format("{}h {:02}m", whole / 3600, whole / 60 % 60);
  return fmt::format("{}:{:02}", whole / 60, whole % 60);
}

// One line that is drawn again and again. It fits 80 columns.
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
    if (job_.eval_only) return;
    print_now(fmt::format("{} on {}: {} of {} samples, on {}\n", job_.zoo_entry->name, run.dataset,
                          count_of(run.last_step, "step"), job_.global_batch_size,
                          count_of(run.workers, "worker")));
  }

  void stepped(const StepReport& step) override {
    // A plain mean at first, and then a moving one.
    const double weight = std::max(1 / ++steps_, 0.05);
    loss_ += weight * (step.base_loss() - loss_);
    seconds_ += weight * (step.speed.last_seconds() - seconds_);
    if (Clock::now() < next_draw_ && step.step < last_step_) return;
    next_draw_ = Clock::now() + std::chrono::milliseconds(100);

    constexpr Index kWidth = 16;
    const std::string filled(kWidth * step.step / last_step_, '=');
    const double speed = step.speed.mean() > 0 ? step.speed.mean() : step.speed.recent();
    print_now(fmt::format("{}[{:<{}}] {}/{}  loss {:.4g}  {:.1f} img/s  {} left", kClearLine,
                          filled, kWidth, step.step, last_step_, loss_, speed,
                          duration_text(seconds_ * static_cast<double>(last_step_ - step.step))));
    is_drawn_ = true;
  }

  void validated(Index step, const Score& score) override {
    print_line(fmt::format("Step {}: {}", step, accuracy_line(score)));
  }
  void finished(Index /*step*/, double images_per_sec) override {
    print_line(total_line(images_per_sec));
  }

 private:
  void print_line(const std::string& line) {
    print_now((is_drawn_ ? kClearLine : "") + line);
    is_drawn_ = false;
  }

  const Job& job_;
  Index last_step_ = 1;
  double steps_ = 0;
  double loss_ = 0;
  double seconds_ = 0;
  Clock::time_point next_draw_;
  bool is_drawn_ = false;
};

}  // namespace

std::unique_ptr<Report> make_progress_bar(const Job& job) {
  return std::make_unique<ProgressBar>(job);
}

}  // namespace trainerd
