#include "daemon/job/replicas.h"

#include <fmt/core.h>

#include "base/text.h"

namespace trainerd {

int local_workers_in(const Settings& given) {
  return static_cast<int>(given.integer(given.has("local_workers") ? "local_workers" : "num_gpus"));
}

std::optional<std::string> update_mode_notice(const Settings& settings, int workers) {
  const std::string mode = settings.text("variable_update");
  if (workers == 1 || (mode.empty() && !settings.has("job_name"))) return std::nullopt;
  if (mode == "independent") {
    if (!settings.has("data_dir")) return std::nullopt;
    return "--variable_update=independent is for benchmarks. On real data the workers exchange";
  }
  // With a ps it takes the mean over a task's devices, and then a whole step for each task.
  const bool has_ps = is_among(mode, {"", "parameter_server", "distributed_replicated"});
  const int factor = has_ps ? workers / std::max(local_workers_in(settings), 1) : workers;
  if (factor <= 1) return std::nullopt;
  const double rate = settings.real("init_learning_rate");
  return fmt::format("trainerd averages the gradients that tf_cnn_benchmarks would sum here. {}",
                     rate > 0 ? fmt::format("Its rate of {:g} equals --init_learning_rate={:g}",
                                            rate, rate * factor)
                              : fmt::format("Its rates equal {} times as much", factor));
}

}  // namespace trainerd
