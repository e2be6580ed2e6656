#include "daemon/launch/error_report.h"

#include <thread>

#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "base/resource_limits.h"
#include "comm/collectives.h"
#include "comm/membership/group.h"

namespace trainerd::launch {

ExitStatus status_of(const std::exception& exception) {
  const auto* error = dynamic_cast<const Error*>(&exception);
  return error != nullptr ? error->status() : ExitStatus::failed;
}

void report_exhaustion_on_any_thread() {
  static const std::terminate_handler usual = std::set_terminate([] {
    try {
      if (const std::exception_ptr error = std::current_exception()) std::rethrow_exception(error);
    } catch (const std::exception& exception) {
      if (is_out_of_resources(exception)) {
        log_error(explain_with_limits(exception));
        _exit(static_cast<int>(ExitStatus::failed));
      }
    }
    usual();
  });
}

ExitStatus report_error(const std::exception& exception, const Launcher& launcher,
                        Exchange* exchange, const std::optional<RoleAssignment>& assignment) {
  const std::optional<TaskIdentity>& identity = launcher.identity;
  const ExitStatus status = status_of(exception);
  const bool is_error = status != ExitStatus::done && status != ExitStatus::stopped;
  const bool is_by_hand = identity && identity->is_by_hand;
  const bool is_late = assignment && assignment->is_late;
  const std::string message = explain_with_limits(exception);
  const std::string name = identity ? identity->name() : fmt::format("rank {}", launcher.rank);
  const std::string named_message = fmt::format("{} on {}: {}", name, host_name(), message);
  Group* group = exchange != nullptr ? exchange->group() : nullptr;
  const auto* worker_exit = dynamic_cast<const WorkerExit*>(&exception);

  if (const auto* failure = dynamic_cast<const PeerFailure*>(&exception)) {
    if (is_error) {
      // A process that was started by hand has a terminal of its own, so it repeats a peer's error.
      const Ending::Printer printer = failure->ending.printed_by;
      if (printer == Ending::Printer::nobody ||
          (is_by_hand && printer == Ending::Printer::another_process))
        log_error(message);
    } else if (group != nullptr && group->generation().job == 0) {
      log_info("this run has finished");
    } else if (group != nullptr && identity->is_ps) {
      log_info(fmt::format("the job has {}. {} took in {} bytes",
                           status == ExitStatus::done ? "ended" : "stopped", name,
                           group->received_bytes()));
    }
  } else if (dynamic_cast<const SharedError*>(&exception) != nullptr) {
    const bool is_chief = exchange != nullptr ? exchange->is_chief() : launcher.rank == 0;
    if (is_by_hand || is_chief) log_error(message);
    if (exchange != nullptr) exchange->leave({status, message});
  } else if (exchange == nullptr && !identity) {
    // The ranks are not connected yet. The others delay their exit, which would kill rank 0.
    if (launcher.rank != 0) std::this_thread::sleep_for(std::chrono::milliseconds(500));
    if (launcher.rank == 0 || status != ExitStatus::bad_input) log_error(message);
  } else if (group != nullptr && (worker_exit != nullptr || !group->is_member())) {
    is_error ? log_error(is_by_hand ? message : named_message) : log_info(message);
    const bool has_begun = is_late || group->generation().job != 0;
    if (!assignment || assignment->peers_file.empty() || !has_begun) return status;
    RoleExitCode code = status == ExitStatus::done ? RoleExitCode::done : RoleExitCode::stopped;
    if (is_error) code = RoleExitCode::failed;
    if (worker_exit != nullptr && worker_exit->wants_restart) code = RoleExitCode::wants_restart;
    return static_cast<ExitStatus>(code);
  } else {
    // Only this process knows of the error. Under MPI, its exit makes the launcher end the others.
    const int processes = identity ? identity->workers + identity->ps_count : launcher.size;
    log_error(processes == 1 || is_by_hand ? message : named_message);
    if (exchange == nullptr)
      return is_late ? static_cast<ExitStatus>(RoleExitCode::failed) : status;
    group != nullptr ? group->end({status, named_message}) : exchange->abort();
  }
  return status;
}

}  // namespace trainerd::launch
