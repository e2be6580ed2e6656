#include "daemon/run/description.h"

#include "base/log.h"
#include "base/text.h"
#include "daemon/dialects/reports.h"
#include "daemon/job/opening.h"
#include "daemon/job/replicas.h"
#include "daemon/sizing.h"

namespace trainerd {

std::unique_ptr<Report> make_console_report(const Setup& setup) {
  const std::string dialect = setup.settings.text("dialect");
  if (!dialect.empty())
    return dialect == "paddle" ? make_paddle_report(setup) : make_summaries_report(setup);
  return setup.launcher.output_is_terminal() ? make_progress_bar(setup.job)
                                             : make_plain_report(setup.job);
}

RunStart describe_run(const Setup& setup, const Position& at, Index last_step, double epochs) {
  return {.job = setup.job,
          .dataset = setup.data.name,
          .optimizer = setup.settings.text("optimizer"),
          .validates = setup.data.validation != nullptr,
          .workers = setup.exchange.size(),
          .device = setup.engine->traits().is_gpu ? "gpu" : "cpu",
          .exchange = setup.engine->traits().exchange,
          .variables = setup.settings.has("variable_update")
                           ? setup.settings.text("variable_update")
                       : setup.exchange.store() != nullptr ? "parameter_server"
                                                           : "replicated",
          .shows_sync = setup.settings.has("job_name") || setup.job.is_asynchronous,
          .step = at.step,
          .at = at,
          .last_step = last_step,
          .epochs = epochs};
}

void give_notices(const Setup& setup) {
  const Job& job = setup.job;
  log_info(fmt::format("{} has {} parameters. {} with {}; {}", setup.model.name,
                       setup.model.parameter_count(), count_of(setup.exchange.size(), "worker"),
                       count_of(setup.machine.threads, "thread"),
                       setup.engine->backend().description()));
  if (setup.saved) log_info(fmt::format("resuming from {}", setup.saved->checkpoint.string()));
  if (const auto notice = imbalance_notice(setup.workload())) log_warning(*notice);
  if (const auto notice = update_mode_notice(setup.settings, setup.exchange.size()))
    log_info(*notice);
  if (job.is_benchmark()) return;
  if (!setup.folder) log_warning("there is no --train_dir, so nothing of this run will be saved");
  if (!setup.data.validation) {
    log_warning(
        "the data has no validation part, so none is done. --validation_fraction holds one out");
  }
  if (job.validation.may_end_early() && !setup.data.validation)
    log_warning("with no validation, the run cannot end early");
  if (!setup.settings.boolean("fake_data"))
    warn_of_odd_classes(setup.data, job.input.balances_classes);
  if (setup.data.is_held) return;
  const Shape input = setup.model.input();
  log_info(fmt::format("{} of {} classes in {}, taken at {}x{} with --crop={} --flip={}",
                       count_of(setup.data.training->size(), "training image"), job.classes,
                       setup.data.format, input.w, input.h, setup.settings.text("crop"),
                       setup.settings.text("flip")));
}

std::optional<std::string> excess_of_bad_records(const Setup& setup) {
  const Index count = setup.worker->bad_records.count();
  const Index limit = setup.job.input.bad_record_limit(setup.data);
  if (count <= limit) return std::nullopt;
  return fmt::format(
      "the data has {} so far, and the limit is {}. `trainerd data check` lists them all. Repair "
      "them, raise --max_bad_records, or remove them and give --allow_changes",
      count_of(count, "bad record"), limit);
}

}  // namespace trainerd
