#include "daemon/run/evaluation.h"

#include <cmath>

#include "base/stopwatch.h"
#include "daemon/report/console.h"
#include "daemon/run/description.h"

namespace trainerd {

void evaluate(Setup& setup) {
  const auto report = setup.exchange.is_chief() ? make_console_report(setup) : nullptr;
  if (report) {
    const Index slices = ceil_div(setup.data.validation->size(), setup.job.batch_size);
    report->started(describe_run(setup, setup.start.step, slices, 1));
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
  if (report) {
    report->validated(setup.start.step, score);
    report->finished(
        {setup.start.step, score.samples / stopwatch.lap(), setup.worker->bad_records.count()});
  }
}

}  // namespace trainerd
