#include "daemon/train/description.h"

#include "base/log.h"
#include "base/text.h"
#include "daemon/train/open_data.h"
#include "daemon/train/sizing.h"

namespace trainerd::train {
namespace {

// --variable_update meant something else to tf_cnn_benchmarks, so its learning rates do too.
void explain_variable_update(const config::RunConfig& config, int workers) {
  if (workers == 1 || (config.variable_update.empty() && !config.has_job_name)) return;
  if (config.variable_update == "independent") {
    if (config.is_benchmark()) return;
    log_info("--variable_update=independent is for benchmarks. On real data the workers exchange");
    return;
  }
  // With a ps, that tool averages over a host's devices, and then takes a whole step for each host.
  const int per_host = std::max(config.local_workers, 1);
  const int factor = config.prefers_all_reduce ? workers : workers / per_host;
  if (factor <= 1) return;
  const double rate = config.schedule.pieces.empty() ? config.schedule.initial_rate : 0;
  log_info(fmt::format("trainerd averages the gradients that tf_cnn_benchmarks would sum here. {}",
                       rate > 0 ? fmt::format("Its rate of {:g} equals --init_learning_rate={:g}",
                                              rate, rate * factor)
                                : fmt::format("Its rates equal {} times as much", factor)));
}

// A wrong separator gives odd tags, which a user sees at a glance.
void log_first_tags(std::vector<std::string> tags) {
  constexpr std::size_t kMaxNamed = 8;
  const char* more = tags.size() > kMaxNamed ? " and more" : "";
  tags.resize(std::min(tags.size(), kMaxNamed));
  log_info(fmt::format("the tags are '{}'{}", printable(join(tags, "', '")), more));
}

}  // namespace

report::RunInfo info_of(const PreparedRun& run) {
  Worker* worker = run.worker.get();
  return {.config = run.config,
          .data = run.data,
          .model = run.model,
          .loaded_shape = run.loaded_shape,
          .threads = run.machine.threads,
          .state = [worker] { return worker->state(); },
          .result = [worker] { return worker->result(); }};
}

std::unique_ptr<report::Sink> make_console(const PreparedRun& run,
                                           const launch::Launcher& launcher) {
  if (run.config.output.dialect == config::Dialect::paddle)
    return report::make_paddle_console(info_of(run));
  if (run.config.output.dialect == config::Dialect::summaries)
    return report::make_summaries_console(run.config);
  return launcher.output_is_terminal() ? report::make_progress_bar(run.config)
                                       : report::make_plain_console(run.config);
}

report::RunStart describe_start(const PreparedRun& run, Exchange& exchange, const Position& at,
                                Index last_step, double epochs) {
  const char* usual_update = exchange.store() != nullptr ? "parameter_server" : "replicated";
  return {.config = run.config,
          .dataset = run.data.name,
          .validates = run.data.validation != nullptr,
          .workers = exchange.size(),
          .device = run.engine->traits().device.name,
          .exchange = run.engine->traits().exchange,
          .variable_update =
              run.config.variable_update.empty() ? usual_update : run.config.variable_update,
          .step = at.step,
          .at = at,
          .last_step = last_step,
          .epochs = epochs,
          .head = run.head ? std::optional(run.head->fit) : std::nullopt};
}

void log_uncertainty(const Evaluation& score) {
  constexpr double kAmpleImages = 10'000;
  if (!score.interval || score.samples >= kAmpleImages) return;
  log_info(fmt::format("{} is {:.3f} on {}, with a 95% confidence interval of {:.3f} to {:.3f}",
                       score.main().title, score.main().value,
                       count_of(static_cast<Index>(score.samples), "image"), score.interval->low,
                       score.interval->high));
}

void log_notices(const PreparedRun& run, int workers) {
  const config::RunConfig& config = run.config;
  const Data& data = run.data;
  log_info(fmt::format(
      "{}{} has {} parameters. {} with {}; {}", config.only_fits_head() ? "the head of " : "",
      run.model.name, run.model.parameter_count(), count_of(workers, "worker"),
      count_of(run.machine.threads, "thread"), run.engine->backend().description()));
  if (run.origin.saved) {
    log_info(fmt::format("resuming from {}", run.origin.saved->checkpoint.string()));
  } else if (config.train_dir) {
    log_info(fmt::format("starting a new run in {}", config.train_dir->string()));
  }
  if (const auto notice = imbalance_notice(run.workload()); notice && !config.only_fits_head())
    log_warning(*notice);
  explain_variable_update(config, workers);
  if (config.is_benchmark()) return;
  if (!config.train_dir)
    log_warning("there is no --train_dir, so nothing of this run will be saved");
  if (!data.validation && config.input.data.folds == 0) {
    log_warning(
        "the data has no validation part, so none is done. --validation_fraction holds one out");
    if (config.fine_tunes)
      log_warning("with no validation, the fine-tuned network is kept even if the head was better");
    if (config.validation.may_end_early())
      log_warning("with no validation, the run cannot end early");
  }
  if (!config.input.fake_data) warn_of_odd_classes(data, config.input.balances_classes);
  if (data.classes.task.kind == TaskKind::multilabel) log_first_tags(data.classes.names);
  if (data.is_in_memory) return;
  const Shape input = run.model.input();
  const std::string outputs =
      config.classifies()
          ? fmt::format("of {} classes", config.classes)
          : "with " + count_of(config.classes, data.classes.task.kind == TaskKind::multilabel
                                                   ? "tag"
                                                   : "measurement");
  const std::string cropping = config.only_fits_head()
                                   ? "as a validation does"
                                   : fmt::format("with --crop={} --flip={}", config.input.crop_name,
                                                 config.input.augmentation.flip);
  log_info(fmt::format("{} {} in {}, loaded at {}x{} {}",
                       count_of(data.training->size(), "training image"), outputs, data.format,
                       input.h, input.w, cropping));
}

}  // namespace trainerd::train
