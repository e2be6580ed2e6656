#pragma once

#include <functional>
#include <memory>

#include "base/child.h"
#include "base/file.h"
#include "base/stopwatch.h"
#include "daemon/launch/assignment.h"

namespace trainerd {

// The worse of two ends of a job's processes.
ExitStatus worse(ExitStatus a, ExitStatus b);

// The processes of a job on this host. One that dies is started again. None outlives this, or the
// thread that polls it.
class Roles {
 public:
  struct Role {
    Assignment assignment;
    std::unique_ptr<Child> child{};  // Null while it waits for its restart, and at its end.
    bool has_ended = false;
    Index restarts = 0;
    double pause_seconds = 0;
    Stopwatch since_change{};
  };
  struct End {
    ExitStatus status;
    bool has_left;  // The job may go on elsewhere.
  };
  using Tell = std::function<void(const std::string&)>;

  // Worker 0 gets `listener`, if there is one. `files` are those that `program` passes on. Throws
  // Failure.
  Roles(ChildOptions program, std::vector<File> files, const std::vector<Assignment>& assignments,
        Descriptor listener, Index most_restarts);

  // None is restarted after any of these. They save a checkpoint first, or hand over to the job's
  // other hosts, or get a moment to hear of an end that the job has had elsewhere.
  void request_stop();
  void retire();
  void wind_up(ExitStatus status);
  void kill();
  // Call it often. Nothing until all have ended. `tell` gets a line for each that died.
  std::optional<End> poll(const Tell& tell);
  const std::vector<Role>& all() const { return roles_; }

 private:
  void start(Role& role);
  void bury(Role& role, int status, const Tell& tell);
  void signal_all(int number);

  ChildOptions program_;
  std::vector<File> files_;
  Descriptor listener_;
  Index most_restarts_;
  std::vector<Role> roles_;
  bool may_restart_ = true;
  ExitStatus parting_ = ExitStatus::done;
  std::optional<ExitStatus> verdict_;  // Of the whole job.
  Stopwatch since_verdict_;
};

// Runs these seats with the same command line, and waits for them.
ExitStatus run_here(const std::vector<std::string>& words, const std::vector<Seat>& seats,
                    std::map<std::string, std::string> variables, Descriptor listener,
                    Index most_restarts);

}  // namespace trainerd
