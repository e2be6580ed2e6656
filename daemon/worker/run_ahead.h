#pragma once

#include <deque>

#include "comm/store.h"
#include "daemon/worker/worker.h"

namespace trainerd {

// Asynchronous training. Servers hold the state. A worker sends its own share of each step, which
// they apply at once, and gets the newest weights back.
//
// Only the outcomes are gathered, and a worker waits for a step's only after it has sent
// `max_staleness` more. That is the bound, and it gives all workers the same outcomes in order.
class RunAhead {
 public:
  struct Course {
    Index last_step;
    std::function<double(const Position&)> rate_at;
    std::function<bool()> wants_stop;
  };

  // A collective. The servers get the chief's state.
  RunAhead(const Workload& workload, Worker& worker, Exchange& exchange, const Position& start,
           Course course);
  RunAhead(const RunAhead&) = delete;
  RunAhead& operator=(const RunAhead&) = delete;
  ~RunAhead();

  // Of the next step, which all workers have then applied. Throws InputFailure.
  Outcome step();
  // The worker gets all that the servers hold now.
  void refresh();
  // A collective, for a run that ends early. No outcome is under way after it.
  void settle();

 private:
  struct Round {
    std::vector<Outcome> outcomes;
    Findings findings{};
    Exchange::Ticket ticket = 0;
  };

  bool is_barrier(const Position& at) const;
  void send_next();
  void update_servers(const Position& at, const std::vector<Range>& slices);
  // One for each part of each row of the state.
  std::vector<Store::Call> calls_for(Store::Call::Kind kind, std::span<float> state) const;

  Workload workload_;
  Worker& worker_;
  Exchange& exchange_;
  Store& store_;
  Course course_;
  Position next_;
  std::deque<Round> rounds_;
  double waited_seconds_ = 0;
};

}  // namespace trainerd
