// A Trainer stands in for a worker's main thread. It runs the same collectives as daemon/train, in
// the same order, on a tiny model.
#pragma once

#include "comm/membership/state_sync.h"
#include "tests/simulator/cluster.h"

namespace trainerd::simulated {

class Trainer {
 public:
  Trainer(Cluster& cluster, Endpoint& process, std::optional<Participant>& participant)
      : cluster_(cluster), process_(process), participant_(participant) {}

  // Runs until it would have to wait.
  void advance();

 private:
  using Next = std::function<void()>;

  void get_ready();
  void enter();
  void sync_states();
  void take_step();
  void commit();
  void work(double seconds, Next next);
  void run(const Collective& collective, Next next);

  Cluster& cluster_;
  Endpoint& process_;
  std::optional<Participant>& participant_;

  JobId ready_for_ = 0;
  bool is_working_ = false;
  SharedRoster roster_;
  int rank_ = 0;
  Exchange::Ticket ticket_ = 0;
  Next next_;

  std::pair<JobId, Index> member_since_;
  bool has_state_ = false;
  State state_;
  std::vector<ReplicaVersion> versions_;
  std::vector<std::int64_t> sum_;
  std::vector<char> pauses_;
};

}  // namespace trainerd::simulated
