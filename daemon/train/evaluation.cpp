#include "daemon/train/evaluation.h"

#include <cmath>
#include <thread>

#include "base/console.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "daemon/train/description.h"
#include "daemon/train/open_data.h"
#include "daemon/train/scored_data.h"
#include "models/io/paddle_pass.h"

namespace trainerd::train {
namespace {

void evaluate_once(const launch::Launcher& launcher, Exchange& exchange,
                   const config::RunRequest& request) {
  WorkerContext context{launcher, exchange};
  const config::RunRequest scored = request_to_score(request, exchange);
  const std::unique_ptr<const PreparedRun> run = prepare_run(scored, context);
  const Origin& origin = run->origin;
  const auto console = exchange.is_chief() ? make_console(*run, launcher) : nullptr;
  if (console) {
    const Index slices = ceil_div(run->data.validation->size(), run->config.batch_size);
    console->started(describe_start(*run, exchange, origin.start, slices, 1));
    const Path file = origin.weights ? run->config.init_weights->path : origin.saved->checkpoint;
    print_now(fmt::format("Successfully loaded model from {}.\n", printable(file.native())));
  }
  Stopwatch stopwatch;
  const Evaluation score = run->worker->validate();
  const Index bad_records = run->worker->bad_records.count();
  if (const auto excess = too_many_bad_records(bad_records, run->config.input, run->data))
    throw SharedError(ExitStatus::bad_input, *excess);
  if (!std::isfinite(score.loss))
    throw SharedError(ExitStatus::failed, "these weights give a loss that is not finite");
  with_shared_errors(exchange, [&] {
    if (!console) return;
    console->validated(origin.start.step, score);
    log_uncertainty(score);
    console->finished({origin.start.step, score.samples / stopwatch.lap(), bad_records});
    if (const auto& folder = request.eval.events_folder)
      report::log_evaluation(*folder, origin.start.step, score);
  });
}

}  // namespace

void evaluate(const launch::Launcher& launcher, Exchange& exchange,
              const config::RunRequest& request) {
  const std::chrono::seconds interval = request.eval.interval;
  const bool repeats = interval.count() > 0;
  for (const std::string& pass : request.eval.paddle_passes) {
    while (repeats && !broadcast_from_chief(exchange, is_whole_pass(pass))) {
      log_info(fmt::format("waiting for {}", pass));
      std::this_thread::sleep_for(interval);
    }
    evaluate_once(launcher, exchange, request.with_weights(pass));
  }
  if (!request.eval.paddle_passes.empty()) return;
  if (!repeats) return evaluate_once(launcher, exchange, request);
  for (const std::optional<Path>& folder = request.train_dir;;
       std::this_thread::sleep_for(interval)) {
    if (!folder ||
        broadcast_from_chief(exchange, !store::TrainFolder(*folder).checkpoint_steps().empty())) {
      evaluate_once(launcher, exchange, request);
    } else if (exchange.is_chief()) {
      print_now(fmt::format("Checkpoint not found in {}\n", folder->string()));
    }
  }
}

}  // namespace trainerd::train
