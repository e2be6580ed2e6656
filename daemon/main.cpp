#include "base/log.h"
#include "comm/agree.h"
#include "daemon/cluster/commands.h"
#include "daemon/data_commands/commands.h"
#include "daemon/gpu/gpu.h"
#include "daemon/job/command_line.h"
#include "daemon/launch/joining.h"
#include "daemon/launch/signals.h"
#include "daemon/report/console.h"
#include "daemon/run/evaluation.h"
#include "daemon/run/recovery.h"
#include "daemon/tools/tools.h"

namespace trainerd {
namespace {

using Words = std::vector<std::string>;

ExitStatus work(const Launcher& launcher, Joining& joining, const Settings& given) {
  if (!given.boolean("eval") && !given.boolean("check_gpu")) return train(launcher, joining, given);
  release_stop_signals();
  Exchange& exchange = joining.exchange();
  if (given.boolean("check_gpu")) {
    const int local_rank = Machine::survey(launcher, exchange, 0).local_rank;
    together(exchange, [&] { check_gpu(given, local_rank); });
    return ExitStatus::done;
  }
  evaluate(launcher, exchange, given);
  return ExitStatus::done;
}

ExitStatus run_job(const Launcher& launcher, Joining& joining, const Words& words) {
  Command command;
  joining.agree([&] {
    command = parse_command_line(words);
    if (launcher.size > 1 && names_hosts(command.given)) {
      throw BadInput("{} has started the workers already. Leave out --hosts", launcher.name);
    }
  });
  if (!command.answer.empty()) {
    if (launcher.rank == 0) print_now(command.answer);
    return ExitStatus::done;
  }
  if (names_hosts(command.given)) return run_on_hosts(command.given);
  if (const std::optional<ExitStatus> status =
          joining.join(command.given, command.given.as_words()))
    return *status;
  return work(launcher, joining, command.given);
}

ExitStatus run_command(const Launcher& launcher, Joining& joining, const Words& words) {
  if (words.empty()) return run_job(launcher, joining, words);
  const Words rest(words.begin() + 1, words.end());
  if (const std::optional<ExitStatus> status = run_cluster_command(words[0], rest)) return *status;
  if (const std::optional<ExitStatus> status = run_tool(launcher, words[0], rest)) return *status;
  if (words[0] != "data") return run_job(launcher, joining, words);
  joining.join_as_ranks();
  return run_data_command(launcher, joining.exchange(), rest);
}

ExitStatus run(const Words& words) {
  catch_stop_signals();
  Launcher launcher = Launcher::detect();
  Joining joining(launcher);
  try {
    const ExitStatus status = run_command(launcher, joining, words);
    joining.leave(status);
    return status;
  } catch (const std::exception& exception) {
    return joining.report(exception);
  }
}

}  // namespace
}  // namespace trainerd

int main(int argc, char** argv) { return static_cast<int>(trainerd::run({argv + 1, argv + argc})); }
