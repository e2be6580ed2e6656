// These functions tell the user about a run before it begins.
#pragma once

#include "daemon/report/dialect_sinks.h"
#include "daemon/train/prepared_run.h"

namespace trainerd::train {

report::RunInfo info_of(const PreparedRun& run);
// Returns the sink for standard output: a progress bar, plain lines, or another tool's lines.
std::unique_ptr<report::Sink> make_console(const PreparedRun& run,
                                           const launch::Launcher& launcher);
report::RunStart describe_start(const PreparedRun& run, Exchange& exchange, const Position& at,
                                Index last_step, double epochs);
// Logs what the run will do, and warns of settings and data that look like mistakes.
// A score on few images says little without its interval, so this logs both.
void log_uncertainty(const Evaluation& score);
void log_notices(const PreparedRun& run, int workers);

}  // namespace trainerd::train
