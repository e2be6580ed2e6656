// Turns the exception that ends a process into a log message and an exit status. Many processes
// may see the same error, but only one of them prints it.
#pragma once

#include "daemon/launch/assignment.h"
#include "daemon/launch/launcher.h"

namespace trainerd::launch {

// Ends this process, while the job may continue without it.
class WorkerExit : public Error {
 public:
  WorkerExit(ExitStatus status, const std::string& message, bool restart_may_help = false)
      : Error(status, message), wants_restart(restart_may_help) {}
  bool wants_restart;
};

ExitStatus status_of(const std::exception& exception);

// After this, a lack of threads or memory that nothing catches gives a message and not an abort.
void report_exhaustion_on_any_thread();

// Also tells the peers, if there is an `exchange`. Once a job has begun, a supervised process may
// get a RoleExitCode in place of an ordinary status.
ExitStatus report_error(const std::exception& exception, const Launcher& launcher,
                        Exchange* exchange, const std::optional<RoleAssignment>& assignment);

}  // namespace trainerd::launch
