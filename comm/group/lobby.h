#pragma once

#include <map>

#include "comm/group/roster.h"

namespace trainerd {

// Those who knock at a job.
class Lobby {
 public:
  struct Caller {
    wire::Hello hello;
    bool is_ready = false;  // To take its first step.
    double first_knock = 0;
    double last_knock = 0;
  };

  // One counts once it has looked for the folder of `job`.
  const Caller* hear(const wire::Note& knock, JobId job, double now);
  void forget(ProcessId id) { callers_.erase(id); }
  void forget_before(double time);

  std::size_t size() const { return callers_.size(); }
  // For each seat, the one that has waited longest.
  std::vector<const Caller*> by_seat() const;
  // Another that wants the same seat, came first and is still there at `time`.
  bool has_rival(const Caller& caller, double time) const;
  std::vector<ProcessId> ids() const;

 private:
  std::map<ProcessId, Caller> callers_;
};

}  // namespace trainerd
