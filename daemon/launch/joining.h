#pragma once

#include "comm/group/options.h"
#include "daemon/launch/assignment.h"
#include "daemon/launch/by_hand.h"
#include "daemon/launch/launcher.h"
#include "daemon/launch/waiting.h"

namespace trainerd {

// Takes a process from whatever launched it to its place in a job. After this there is one code
// path.
class Joining {
 public:
  explicit Joining(Launcher& launcher);

  // Runs `work` so that an error in it is reported once. For that it joins the launcher's MPI.
  void agree(const std::function<void()>& work);
  // Nothing for a worker, which then has an exchange. Any other process does its whole part here:
  // a ps serves, and one that starts the others waits for them.
  std::optional<ExitStatus> join(const Settings& given, const std::vector<std::string>& words);
  // For a command that is no job, and only shares work among a launcher's ranks.
  void join_as_ranks();

  Exchange& exchange() const { return *exchange_; }
  // Whether the job goes on when it loses a process. A worker of such a job has yet to wait for
  // its first generation.
  bool carries_on() const { return carries_on_; }
  void await_generation(const std::function<void(bool is_stranded)>& meanwhile);

  // Tells the user, unless another process will, and the peers.
  ExitStatus report(const std::exception& exception);
  void leave(ExitStatus status);

 private:
  std::optional<ExitStatus> join_by_hand(const NamedCluster& cluster, const Settings& given,
                                         const std::vector<std::string>& words);
  std::optional<ExitStatus> join_ranks(const Settings& given);
  std::optional<ExitStatus> join_as_assigned(const Settings& given);
  std::optional<ExitStatus> take_seat(GroupOptions options, const Settings& given);
  [[noreturn]] void serve();
  ExitStatus part(const Departure& departure);

  Launcher& launcher_;
  std::optional<Seat>& seat_ = launcher_.seat;
  std::optional<Assignment> assignment_ = Assignment::of_this_process();
  bool is_late_ = false;  // The job had begun when this process did.
  bool is_job_ = true;
  bool carries_on_ = false;
  Patience patience_{};
  double later_patience_seconds_ = 0;  // Once the job has begun.
  std::unique_ptr<Exchange> exchange_;
};

}  // namespace trainerd
