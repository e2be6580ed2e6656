// This header has Replica, which keeps one worker's state equal to the other workers' state, after
// a change of members and before each checkpoint.
#pragma once

#include "comm/membership/state_sync.h"
#include "daemon/train/prepared_run.h"

namespace trainerd::train {

// The sinks report these figures of a step.
struct StepStats {
  Score score;
  double decay_loss = 0;
  double learning_rate = 0;
};

// This and the worker's tensors are all the state of a run.
struct RunProgress {
  Position at;
  std::optional<StepStats> last{};  // This is empty until a step follows the start or a checkpoint.
};

class Replica {
 public:
  Replica(const PreparedRun& run, WorkerContext& context)
      : progress{run.origin.start},
        run_(run),
        worker_(*run.worker),
        exchange_(context.exchange),
        claim_(context.claim),
        has_state_(!run.has_joined) {}

  RunProgress progress;

  bool has_state() const { return has_state_; }
  // A worker that missed a generation may hold steps that the job has since done differently.
  void discard_state() { has_state_ = false; }
  // In asynchronous training the servers with this id have a newer state than the worker.
  void set_servers(std::optional<std::uint64_t> servers) { servers_ = servers; }

  // This is a collective. All workers end with the state of the furthest step that any of them has
  // committed. If no state can be trusted they roll back to the last checkpoint, and return true.
  // `before_rollback` runs on the chief.
  bool synchronize(const std::function<void()>& before_rollback);

 private:
  ReplicaVersion own_version() const;
  void share_bad_records();
  // Returns why no worker's state can be trusted, or "".
  std::string reason_to_roll_back(const StateSyncPlan& plan);
  bool roll_back(const std::string& why, bool can_do_without, const std::function<void()>& before);
  void copy_thresholds_from(int source);
  void copy_from(int source, bool is_same_as_source);

  const PreparedRun& run_;
  Worker& worker_;
  Exchange& exchange_;
  const FolderClaim& claim_;
  bool has_state_;
  std::optional<std::uint64_t> servers_;
  int corruptions_ = 0;
};

}  // namespace trainerd::train
