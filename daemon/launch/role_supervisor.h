// Starts the processes of a job on this host, and restarts any that dies. No process outlives its
// supervisor, or the thread that polls it.
#pragma once

#include "base/child.h"
#include "base/error.h"
#include "base/stopwatch.h"
#include "daemon/config/launch_config.h"
#include "daemon/launch/assignment.h"

namespace trainerd::launch {

// Bad input is worse than a failure, which is worse than a stop.
ExitStatus worse(ExitStatus a, ExitStatus b);

class RoleSupervisor {
 public:
  struct Role {
    RoleAssignment assignment;
    std::unique_ptr<Child> child{};  // Null while the role waits for a restart, and after its end.
    bool has_ended = false;
    Index restarts = 0;
    double backoff_seconds = 0;
    Stopwatch since_change{};
  };
  struct Outcome {
    ExitStatus status;
    bool has_left;  // The job may continue on other hosts.
  };
  using Warn = std::function<void(const std::string&)>;

  // Worker 0 inherits `listener`, if there is one. The supervisor keeps open the `files` whose
  // descriptors `program` passes on. Throws Failure.
  RoleSupervisor(ChildOptions program, std::vector<File> files,
                 const std::vector<RoleAssignment>& assignments, Descriptor listener,
                 Index max_restarts, double peer_timeout_seconds);

  // No role is restarted after any of these four.
  void request_stop();              // The roles save a checkpoint first.
  void retire();                    // The roles hand their work to the job's other hosts.
  void end_job(ExitStatus status);  // The roles get a grace period, and are then killed.
  void kill();
  // Call this often. It returns nothing until all roles have ended, and warns of each that dies.
  std::optional<Outcome> poll(const Warn& warn);
  const std::vector<Role>& roles() const { return roles_; }

 private:
  void start(Role& role);
  void handle_exit(Role& role, int status, const Warn& warn);
  void signal_all(int number);

  ChildOptions program_;
  std::vector<File> files_;
  Descriptor listener_;
  Index max_restarts_;
  double peer_timeout_seconds_;
  std::vector<Role> roles_;
  bool may_restart_ = true;
  ExitStatus leave_status_ = ExitStatus::done;  // The worst among the roles that have left.
  std::optional<ExitStatus> job_status_;        // Set once the whole job is known to be over.
  Stopwatch since_job_end_;
};

// Runs each task as a child process with the same flags, and waits for all of them.
ExitStatus run_children(const config::LaunchConfig& config, const std::vector<TaskIdentity>& tasks,
                        std::map<std::string, std::string> variables, Descriptor listener);

}  // namespace trainerd::launch
