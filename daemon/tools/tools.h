#pragma once

#include "base/error.h"
#include "base/file.h"
#include "daemon/job/command_line.h"
#include "daemon/launch/launcher.h"

namespace trainerd {

// The commands around training. Nothing for another name.
std::optional<ExitStatus> run_tool(const Launcher& launcher, const std::string& name,
                                   const std::vector<std::string>& words);

struct Tool {
  const char* name;
  Usage usage;  // With no summary, the manual leaves it out.
  void (*run)(const Command& command);
};
std::vector<Tool> tools();

// All of these throw Error.
void predict(const Command& command);
void export_model(const Command& command);
void list_models(const Command& command);
void write_report(const Command& command);
void run_doctor(const Command& command);
// The doctor's other end, on a host that it reaches by SSH.
void answer_doctor(const Command& command);
void print_manual(const Command& command);

// Takes the weights from the first operand, unless --init_weights gives them.
Settings with_weights_from(Command& command);

// Before the work. Throws BadInput unless the folder takes it, and it is none of a run's own files.
void check_output(const Path& file);

}  // namespace trainerd
