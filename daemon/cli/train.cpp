// trainerd with no command. It joins the job's other processes, and then trains or validates.

#include "base/console.h"
#include "comm/collectives.h"
#include "daemon/cli/commands.h"
#include "daemon/config/head_fitting.h"
#include "daemon/config/run_request.h"
#include "daemon/launch/machine.h"
#include "daemon/launch/signals.h"
#include "daemon/train/evaluation.h"
#include "daemon/train/gpu/gpu.h"
#include "daemon/train/recovery.h"
#include "daemon/train/step/server_update.h"

namespace trainerd::cli {

ExitStatus train_command(const config::CommandLine& line, const Process& process) {
  const auto& [launcher, rendezvous] = process;
  if (config::trains_each_fold(line.given)) return train_each_fold(line, process);
  if (config::names_hosts(line.given)) {
    rendezvous.agree([name = launcher.name, size = launcher.size] {
      if (size > 1) throw BadInput("{} has started the workers already. Leave out --hosts", name);
    });
    return run_on_hosts(config::SubmitConfig::from(line));
  }
  const config::LaunchConfig config = config::LaunchConfig::from(line.given);
  if (config.is_training) {
    launch::stop_on_hangup();
    print_in_background();
  }
  // A process that is not a worker, such as a parameter server, does all its work in `join`.
  if (const auto status = rendezvous.join(config, train::apply_served_update)) return *status;
  const config::RunRequest request = config::RunRequest::from(line.given);
  if (!request.eval_only && !request.check_gpu)
    return train::run_training(launcher, rendezvous, request);
  launch::release_stop_signals();
  Exchange& exchange = rendezvous.exchange();
  if (request.check_gpu) {
    const int local_rank = launch::Machine::survey(launcher, exchange, 0).local_rank;
    with_shared_errors(exchange, [&] { train::check_gpu(request.precision, local_rank); });
  } else {
    train::evaluate(launcher, exchange, request);
  }
  return ExitStatus::done;
}

}  // namespace trainerd::cli
