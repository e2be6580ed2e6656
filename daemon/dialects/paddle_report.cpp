// Scripts such as Paddle's plotcurve.py read this log, so its words and spacing are Paddle's.

#include <unistd.h>

#include <fmt/chrono.h>

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/dialects/paddle_pass.h"
#include "daemon/dialects/reports.h"
#include "daemon/report/console.h"

namespace trainerd {
namespace {

void print_error_stream(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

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

// The number of the pass that has ended at `at`, if one has.
std::optional<Index> pass_ended_at(const Settings& settings, const Position& at) {
  if (at.offset > 0 || at.epoch == 0) return std::nullopt;
  return settings.integer("start_pass") + at.epoch - 1;
}

class PaddleReport final : public Report {
 public:
  explicit PaddleReport(const Setup& setup)
      : setup_(setup), dot_period_(setup.settings.integer("dot_period")) {}

  void started(const RunStart& /*run*/) override {}

  void stepped(const StepReport& step) override {
    const Epochs epochs = setup_.workload().epochs();
    const Index samples = step.at.offset > 0 ? step.at.offset : epochs.samples;
    const Index batch = ceil_div(samples, epochs.batch_size);
    pass_ += step.score;
    period_ += step.score;
    if (batch % setup_.job.output.display_every == 0) {
      if (dot_period_ > 0) print_error_stream("\n");
      log_like_glog(
          "TrainerInternal.cpp:165",
          fmt::format(" Batch={} samples={} AvgCost={:g} CurrentCost={:g} Eval: {} CurrentEval: {}",
                      batch, samples, cost_of(pass_), cost_of(period_), error_of(pass_),
                      error_of(period_)));
      period_ = {};
    } else if (dot_period_ > 0 && batch % dot_period_ == 0) {
      print_error_stream(".");
    }
    const std::optional<Index> pass = pass_ended_at(setup_.settings, step.at);
    if (!pass) return;
    log_like_glog("TrainerInternal.cpp:182",
                  fmt::format(" Pass={} Batch={} samples={} AvgCost={:g} Eval: {}", *pass, batch,
                              samples, cost_of(pass_), error_of(pass_)));
    pass_ = period_ = {};
  }

  void validated(Index /*step*/, const Evaluation& score) override {
    if (!setup_.job.eval_only) {
      return log_like_glog("Tester.cpp:115",
                           fmt::format(" Test samples={:.0f} cost={:g} Eval: {}", score.samples,
                                       cost_of(score), error_of(score)));
    }
    const std::string folder = Path(setup_.settings.text("init_weights")).filename();
    const Index pass = parse_number<Index>(folder.substr(folder.find('-') + 1)).value_or(0);
    log_like_glog("Tester.cpp:249",
                  fmt::format(" Pass={} samples={:.0f} AvgCost={:g} Eval: {}", pass, score.samples,
                              cost_of(score), error_of(score)));
  }

  void finished(const RunEnd& end) override { print_now(total_line(end.images_per_sec)); }

 private:
  const Setup& setup_;
  Index dot_period_;
  Score pass_;
  Score period_;
};

class PassSaver final : public Report {
 public:
  explicit PassSaver(const Setup& setup)
      : setup_(setup),
        settings_(setup.settings),
        config_(read_text_if_readable(settings_.text("config"))) {}

  void started(const RunStart& run) override { at_ = run.at; }
  void stepped(const StepReport& step) override {
    at_ = step.at;
    if (!setup_.workload().validates_at(at_)) save_if_due();
  }
  void validated(Index /*step*/, const Evaluation& /*score*/) override { save_if_due(); }
  void finished(const RunEnd& /*end*/) override {}

 private:
  void save_if_due() const try {
    const std::optional<Index> pass = pass_ended_at(settings_, at_);
    const Index period = settings_.integer("saving_period");
    if (!pass || *pass % period != 0) return;
    save(pass_folder(settings_.text("save_dir"), *pass));
    if (settings_.boolean("save_only_one") && *pass - period >= settings_.integer("start_pass")) {
      std::error_code ignored;
      remove_all(pass_folder(settings_.text("save_dir"), *pass - period), ignored);
    }
  } catch (const Failure& failure) {
    log_warning(fmt::format("{}. Training goes on without this pass's folder", failure.what()));
  }

  void save(const Path& folder) const {
    log_like_glog("ParamUtil.cpp:99", fmt::format("Saving parameters to {}", folder.string()));
    setup_.folder->check_claim();
    std::error_code ignored;
    create_directories(folder, ignored);
    remove(folder / "done", ignored);
    const auto write = [&](const std::string& name, std::string_view bytes) {
      setup_.folder->publish_text(folder / name, bytes);
    };
    write_pass(setup_.model, setup_.worker->result(), write);
    const std::string name = Path(settings_.text("config")).filename();
    if (config_) write(name, *config_);
    write("path.txt", name);
    write("done", "ok\n");
  }

  const Setup& setup_;
  const Settings& settings_;
  std::optional<std::string> config_;
  Position at_;
};

}  // namespace

std::unique_ptr<Report> make_paddle_report(const Setup& setup) {
  return std::make_unique<PaddleReport>(setup);
}
std::unique_ptr<Report> make_pass_saver(const Setup& setup) {
  return std::make_unique<PassSaver>(setup);
}

}  // namespace trainerd
