#include "daemon/run/evaluation.h"

#include <cmath>
#include <thread>

#include "base/log.h"
#include "base/stopwatch.h"
#include "daemon/dialects/paddle_pass.h"
#include "daemon/report/console.h"
#include "daemon/run/description.h"

namespace trainerd {
namespace {

void evaluate_once(const Launcher& launcher, Exchange& exchange, const Settings& given) {
  std::unique_ptr<TrainFolder> folder;
  const Setup setup(launcher, exchange, given, folder);
  const auto report = exchange.is_chief() ? make_console_report(setup) : nullptr;
  if (report) {
    const Index slices = ceil_div(setup.data.validation->size(), setup.job.batch_size);
    report->started(describe_run(setup, setup.start, slices, 1));
    print_now(fmt::format("Successfully loaded model from {}.\n",
                          setup.saved && !setup.evaluates_given_weights()
                              ? setup.saved->checkpoint.string()
                              : setup.settings.text("init_weights")));
  }
  Stopwatch stopwatch;
  const Evaluation score = setup.worker->validate();
  if (const auto excess = excess_of_bad_records(setup))
    throw SharedError(ExitStatus::bad_input, *excess);
  if (!std::isfinite(score.loss)) {
    throw SharedError(ExitStatus::failed, "these weights give a loss that is not finite");
  }
  together(exchange, [&] {
    if (!report) return;
    report->validated(setup.start.step, score);
    report->finished(
        {setup.start.step, score.samples / stopwatch.lap(), setup.worker->bad_records.count()});
    if (given.has("eval_dir")) log_evaluation(given.text("eval_dir"), setup.start.step, score);
  });
}

}  // namespace

void evaluate(const Launcher& launcher, Exchange& exchange, Settings given) {
  if (given.has("checkpoint") && !given.has("init_weights"))
    given.set("init_weights", given.text("train_dir"));
  const std::chrono::seconds interval(given.integer("eval_interval_secs"));
  const bool is_patient = interval.count() > 0;
  for (const std::string& pass : given.list("eval_weights")) {
    for (; is_patient && !from_chief(exchange, is_whole_pass(pass));
         std::this_thread::sleep_for(interval)) {
      log_info(fmt::format("waiting for {}", pass));
    }
    given.set("init_weights", pass);
    evaluate_once(launcher, exchange, given);
  }
  if (given.has("eval_weights")) return;
  if (!is_patient) return evaluate_once(launcher, exchange, given);
  for (const std::string folder = given.text("train_dir");; std::this_thread::sleep_for(interval)) {
    if (folder.empty() || from_chief(exchange, !TrainFolder(folder).checkpoint_steps().empty())) {
      evaluate_once(launcher, exchange, given);
    } else if (exchange.is_chief()) {
      print_now(fmt::format("Checkpoint not found in {}\n", folder));
    }
  }
}

}  // namespace trainerd
