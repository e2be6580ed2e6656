#include "daemon/config/launch_config.h"

#include "base/text.h"
#include "daemon/config/recipe.h"
#include "daemon/config/resume.h"
#include "daemon/config/run_config.h"

namespace trainerd::config {

LaunchConfig LaunchConfig::from(const Settings& given) {
  const bool names_servers =
      is_among(given.text("variable_update"), {"parameter_server", "distributed_replicated"});
  const auto ps_count = static_cast<int>(given.integer("num_ps"));
  LaunchConfig config{
      .given = given,
      .is_training = !given.boolean("eval") && !given.boolean("check_gpu"),
      .train_dir = given.path("train_dir"),
      .local_workers = std::max(local_workers_in(given), 1),
      .ps_count = ps_count,
      .wants_servers = names_servers || ps_count > 0 || !given.boolean("cross_replica_sync"),
      .max_restarts = given.integer("max_restarts"),
      .job_name = given.text("job_name"),
      .task_index = static_cast<int>(given.integer("task_index")),
      .worker_hosts = given.text("worker_hosts"),
      .ps_hosts = given.text("ps_hosts"),
      .interfaces = given.text("interface"),
      .port_range = given.text("port_range"),
      .encrypts_tensors = given.boolean("encrypt_tensors"),
      .exchange_timeout_seconds = given.real("exchange_timeout_secs"),
      .names_exchange_timeout = given.has("exchange_timeout_secs")};
  if (given.has("peer_timeout_secs")) config.peer_timeout_seconds = given.real("peer_timeout_secs");
  for (const char* flag : {"env", "ssh_command", "daemon_port"}) {
    if (given.has(flag)) config.flags_that_need_hosts.emplace_back(flag);
  }
  return config;
}

bool LaunchConfig::asks_for_same_run(const Settings& saved) const {
  const Settings merged = with_recipe(inherit(given, saved));
  for (const char* flag : {"num_epochs", "num_batches", "early_stopping_patience",
                           "stop_at_top_1_accuracy", "fine_tune"}) {
    if (merged.text(flag) != saved.text(flag)) return false;
  }
  return !given.boolean("eval") && describe_changes(given, saved).empty();
}

}  // namespace trainerd::config
