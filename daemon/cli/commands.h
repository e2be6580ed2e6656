// This header declares trainerd's commands, and the table that lists them. The table drives the
// dispatch in main.cpp, the help, the man page and, through `trainerd help --names`, completion.
//
// To add a command, give it a struct of settings in daemon/config, a function here, and a row.
#pragma once

#include "daemon/config/command_config.h"
#include "daemon/launch/rendezvous.h"

namespace trainerd::cli {

// A command that shares its work among a launcher's ranks finds them through this.
struct Process {
  const launch::Launcher& launcher;
  launch::Rendezvous& rendezvous;
};

struct Command {
  // This says which ranks run the command under a launcher such as mpirun.
  enum class Ranks { first, each, together };
  using Action = std::function<ExitStatus(const Process&)>;
  struct Handler {
    config::Syntax syntax;
    std::function<Action(const config::CommandLine&)>
        prepare;  // It throws BadInput for bad settings.
  };

  std::string name;  // Training has none.
  const char* operands;
  std::string summary;  // A command that only trainerd itself runs has none, and is not listed.
  std::string details;
  const char* example;
  Handler handler;
  Ranks ranks = Ranks::first;
  bool handles_stop_signals = false;  // Otherwise Ctrl-C ends it at once.

  std::string program() const { return name.empty() ? "trainerd" : "trainerd " + name; }
};

const std::vector<Command>& commands();
// Throws BadInput, with the nearest name if one is close.
const Command& command_named(const std::string& name);

// Returns the list of the commands whose names start with `prefix`.
std::string overview(std::string_view prefix = "");
std::string help_for(const Command& command);

// A command that only prints has nothing more to do once its reader has gone, as in
// `trainerd predict | head`. print_result then throws this, and the program exits with status 0.
struct OutputClosed : std::exception {};
// Throws Failure for any other error, such as a full disk.
void print_result(std::string_view text);

// All commands throw Error.
ExitStatus train_command(const config::CommandLine& line, const Process& process);
ExitStatus train_each_fold(const config::CommandLine& line, const Process& process);
void show_help(const config::HelpConfig& config);
void show_manual(const config::CommandLine& line);
void list_models(const config::ModelsConfig& config);
void predict(const config::PredictConfig& config);
void embed(const config::EmbedConfig& config);
void export_model(const config::ExportConfig& config);
void write_report(const config::ReportConfig& config);
void run_doctor(const config::DoctorConfig& config);
void answer_doctor(const config::CommandLine& line);

ExitStatus pack_data(const config::PackConfig& config, const Process& process);
ExitStatus check_data(const config::CheckConfig& config, const Process& process);
ExitStatus bench_data(const config::BenchConfig& config, const Process& process);

// Submits a job and shows its output until it ends. A stop signal is passed on to the job.
ExitStatus run_on_hosts(const config::SubmitConfig& config);
void submit(const config::SubmitConfig& config);
void show_status(const config::JobCommandConfig& config);
ExitStatus show_logs(const config::JobCommandConfig& config, const Process& process);
void stop_job(const config::JobCommandConfig& config);
void resize(const config::JobCommandConfig& config);

}  // namespace trainerd::cli
