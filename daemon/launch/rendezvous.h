// Connects a process to its job, whether a shell, mpirun, srun, a node daemon or the user on each
// host started it. After this, all launchers share one code path.
#pragma once

#include "comm/membership/options.h"
#include "daemon/launch/error_report.h"
#include "daemon/launch/named_cluster.h"

namespace trainerd::launch {

class Rendezvous {
 public:
  explicit Rendezvous(Launcher& launcher);

  // Runs `work` on all ranks and reports an error in it only once. This joins MPI if there is one.
  void agree(const std::function<void()>& work);
  // Returns nothing for a worker, which then has an exchange. Other processes do all their work
  // here: a ps serves, and a parent waits for its children. Asynchronous servers apply
  // `server_update` to their weights.
  std::optional<ExitStatus> join(const config::LaunchConfig& config,
                                 ParameterStore::Rule server_update);
  // Call this inside `agree`. It says whether this process could run one such job after another.
  bool can_join_repeatedly(const config::LaunchConfig& config) const;
  // For a command that does not train, and only divides its work among the launcher's ranks.
  void join_as_ranks();

  Exchange& exchange() const { return *exchange_; }
  // An elastic job survives the loss of a process. Its workers call await_generation themselves.
  bool is_elastic() const { return is_elastic_; }
  // Calls `on_poll` until the group enters a generation. A process is stranded once it has waited
  // longer than a membership change takes. Throws WorkerExit, or PeerFailure if the job has ended.
  void await_generation(const std::function<void(bool is_stranded)>& on_poll);

  ExitStatus report_error(const std::exception& exception) {
    return launch::report_error(exception, launcher_, exchange_.get(), assignment_);
  }
  void leave(ExitStatus status);

 private:
  std::optional<ExitStatus> join_as_assigned(RoleAssignment& assignment);
  std::optional<ExitStatus> join_named_cluster(const NamedCluster& cluster);
  std::optional<ExitStatus> join_ranks();
  std::optional<ExitStatus> join_group(GroupOptions options);
  void poll_until_entered(Group& group, const std::function<void(bool)>& on_poll) const;
  double peer_timeout_seconds() const;

  Launcher& launcher_;
  std::optional<RoleAssignment> assignment_ = RoleAssignment::of_this_process();
  config::LaunchConfig config_ = config::LaunchConfig::from({});
  ParameterStore::Rule server_update_;
  bool is_training_ = false;
  bool is_elastic_ = false;
  double wait_seconds_ = 0;  // The limit on the wait for the next generation.
  std::unique_ptr<Exchange> exchange_;
};

}  // namespace trainerd::launch
