#include <thread>

#include "base/host.h"
#include "base/log.h"
#include "comm/agree.h"
#include "daemon/data_commands/commands.h"
#include "daemon/gpu/gpu.h"
#include "daemon/job/command_line.h"
#include "daemon/launch/signals.h"
#include "daemon/report/console.h"
#include "daemon/training.h"

namespace trainerd {
namespace {

ExitStatus run_job(const Launcher& launcher, Exchange& exchange,
                   const std::vector<std::string>& words) {
  Command command;
  together(exchange, [&] { command = parse_command_line(words); });
  if (!command.answer.empty()) {
    if (exchange.is_chief()) print_now(command.answer);
    return ExitStatus::done;
  }
  if (command.given.boolean("eval") || command.given.boolean("check_gpu")) release_stop_signals();
  if (command.given.boolean("check_gpu")) {
    const int local_rank = Machine::survey(launcher, exchange, 0).local_rank(exchange.rank());
    together(exchange, [&] { check_gpu(command.given, local_rank); });
    return ExitStatus::done;
  }
  Setup setup(launcher, exchange, command.given);
  if (!setup.job.eval_only) return train(setup);
  evaluate(setup);
  return ExitStatus::done;
}

ExitStatus status_of(const std::exception& exception) {
  const auto* error = dynamic_cast<const Error*>(&exception);
  return error != nullptr ? error->status() : ExitStatus::failed;
}

// Without a way to agree, the other ranks give the chief time to speak before their exit ends it.
ExitStatus report_unconnected(const Launcher& launcher, const std::exception& error) {
  if (launcher.rank != 0) std::this_thread::sleep_for(std::chrono::milliseconds(500));
  if (launcher.rank == 0 || status_of(error) != ExitStatus::bad_input) log_error(error.what());
  return status_of(error);
}

ExitStatus run(const std::vector<std::string>& words) {
  catch_stop_signals();
  const Launcher launcher = Launcher::detect();
  if (launcher.rank != 0) log_only_errors();
  std::unique_ptr<Exchange> exchange;
  try {
    exchange = launcher.connect();
    if (!words.empty() && words[0] == "data") {
      return run_data_command(launcher, *exchange, {words.begin() + 1, words.end()});
    }
    return run_job(launcher, *exchange, words);
  } catch (const SharedError& error) {
    if (exchange->is_chief()) log_error(error.what());
    return error.status();
  } catch (const std::exception& error) {
    if (!exchange) return report_unconnected(launcher, error);
    // Only this rank knows. Its exit makes the launcher end the others.
    exchange->abort();
    log_error(launcher.size == 1
                  ? error.what()
                  : fmt::format("rank {} on {}: {}", launcher.rank, host_name(), error.what()));
    return status_of(error);
  }
}

}  // namespace
}  // namespace trainerd

int main(int argc, char** argv) { return static_cast<int>(trainerd::run({argv + 1, argv + argc})); }
