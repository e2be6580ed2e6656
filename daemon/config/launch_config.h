// The settings that decide which processes a job has and how they connect. They are read before a
// process knows its rank, so they come from the given flags alone, never from a saved run.
#pragma once

#include "base/file.h"
#include "daemon/config/settings.h"

namespace trainerd::config {

struct LaunchConfig {
  // Never throws: addresses and ports stay as text until the ranks can report an error only once.
  static LaunchConfig from(const Settings& given);
  // Whether these flags ask for the same run, of the same length, as a checkpoint's settings.
  bool asks_for_same_run(const Settings& saved) const;

  Settings given;  // Child processes are started with these.
  bool is_training;
  std::optional<Path> train_dir;
  int local_workers;
  int ps_count;
  bool wants_servers;  // The gradients go through parameter servers, not an all-reduce.
  Index max_restarts;

  // These describe a cluster whose processes the user starts one by one.
  std::string job_name;
  int task_index;
  std::string worker_hosts;
  std::string ps_hosts;

  std::string interfaces;
  std::string port_range;
  bool encrypts_tensors;
  double exchange_timeout_seconds;
  bool names_exchange_timeout;
  std::optional<double> peer_timeout_seconds{};
  std::vector<std::string> flags_that_need_hosts{};  // Only those that were given.
};

}  // namespace trainerd::config
