// A supervisor and the processes that it starts talk through an environment variable one way, and
// through exit codes the other way. The two may be from different releases.
#pragma once

#include "comm/membership/task_identity.h"

namespace trainerd::launch {

struct RoleAssignment {
  static constexpr const char* kVariable = "TRAINERD_SEAT";
  // A role takes this process name once it only waits for the reader of its output.
  static constexpr const char* kNameWhilePrinting = "trainerd-output";
  static constexpr int kListener = 3;  // The descriptor of worker 0's socket, if `has_listener`.

  TaskIdentity identity;
  bool has_listener = false;
  std::string progress_file{};  // Only the jobs of a node daemon have one.
  // Members keep their addresses here once the job has begun. The first release's daemon passes no
  // such file, and does not understand RoleExitCode.
  std::string peers_file{};
  bool is_late = false;  // The job had begun before this process tried to join it.

  static std::optional<RoleAssignment> of_this_process();
  std::string encode() const;
  bool has_job_begun() const;
};

// A process exits with one of these when the job continues without it. Any other code ends the job.
enum class RoleExitCode { wants_restart = 70, failed = 71, done = 72, stopped = 73 };

}  // namespace trainerd::launch
