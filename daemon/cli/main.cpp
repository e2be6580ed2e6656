// The program's entry point. It finds the command that the first words name, parses that command's
// flags and runs it. With no command, trainerd trains.

#include <sys/prctl.h>

#include "base/console.h"
#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "daemon/cli/commands.h"
#include "daemon/launch/signals.h"
#include "daemon/store/download.h"

namespace trainerd::cli {
namespace {

using Words = std::vector<std::string>;

// Removes the command's name from the front of `words`, and returns it.
std::string take_command_name(Words& words) {
  const auto take = [&] {
    if (words.empty() || words[0].empty() || words[0].starts_with('-')) return std::string();
    std::string word = words[0];
    words.erase(words.begin());
    return word;
  };
  const std::string name = take();
  return name == "data" ? std::string(trim("data " + take())) : name;
}

ExitStatus run_command(const Process& process, Words words) {
  const launch::Launcher& launcher = process.launcher;
  // A parameter server can be configured by its environment alone.
  if (words.empty() && launcher.size == 1 && !launcher.identity && !environment("TF_CONFIG")) {
    print_result(overview());
    throw BadInput("give one of the commands above, or --data_dir or --model to train");
  }
  std::string name = take_command_name(words);
  if (name == "data" && !words.empty() && is_among(words[0], {"--help", "-help", "-h"}))
    words = {std::exchange(name, "help")};
  const Command& command = command_named(name);
  if (!command.handles_stop_signals) launch::release_stop_signals();
  if (command.ranks == Command::Ranks::first && launcher.rank != 0) return ExitStatus::done;

  config::CommandLine line;
  Command::Action action;
  const auto parse = [&] {
    line = config::parse_command_line(words, command.handler.syntax, command.program());
    if (!line.wants_help && !line.wants_version) action = command.handler.prepare(line);
  };
  command.ranks == Command::Ranks::together ? process.rendezvous.agree(parse) : parse();
  if (action) return action(process);
  if (launcher.rank == 0)
    print_result(line.wants_help ? help_for(command) : fmt::format("trainerd {}\n", kVersion));
  return ExitStatus::done;
}

ExitStatus run_in_job(const Words& words) {
  launch::Launcher launcher = launch::Launcher::detect();
  launch::Rendezvous rendezvous(launcher);
  try {
    const ExitStatus status = run_command({launcher, rendezvous}, words);
    rendezvous.leave(status);
    return status;
  } catch (const OutputClosed&) {
    rendezvous.leave(ExitStatus::done);
    return ExitStatus::done;
  } catch (const std::exception& exception) {
    return rendezvous.report_error(exception);
  }
}

bool is_supervised() { return environment(launch::RoleAssignment::kVariable).has_value(); }

// All results are on disk by now, so only the reader of the output is kept waiting.
void finish_printing(ExitStatus status) {
  if (is_supervised()) prctl(PR_SET_NAME, launch::RoleAssignment::kNameWhilePrinting);
  const bool is_done = status == ExitStatus::done;
  if (await_printing([&] { return is_done && !launch::stop_was_requested() ? 60 : 2; })) return;
  log_warning_from_any_rank("nothing reads the output, so its end is lost");
  await_printing([] { return 0.1; });
}

// Some schedulers restart a job only for certain statuses. A role must keep to its supervisor's.
int exit_code_for(ExitStatus status) {
  const std::optional<std::string> text = environment("TRAINERD_STOP_STATUS");
  if (status != ExitStatus::stopped || !text || is_supervised()) return static_cast<int>(status);
  if (const auto code = parse_number<std::uint8_t>(*text)) return *code;
  log_error("$TRAINERD_STOP_STATUS must be a number from 0 to 255");
  return static_cast<int>(status);
}

int run(const Words& words) {
  reserve_standard_streams();
  launch::report_exhaustion_on_any_thread();
  launch::catch_stop_signals();
  store::stop_downloads_when(launch::stop_was_requested);
  const ExitStatus status = run_in_job(words);
  finish_printing(status);
  return exit_code_for(status);
}

}  // namespace
}  // namespace trainerd::cli

int main(int argc, char** argv) { return trainerd::cli::run({argv + 1, argv + argc}); }
