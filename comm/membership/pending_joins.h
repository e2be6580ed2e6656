// PendingJoins holds the processes that have asked to join a job and are not yet members.
#pragma once

#include <algorithm>
#include <map>

#include "comm/membership/roster.h"

namespace trainerd::inline comm {

class PendingJoins {
 public:
  struct Joiner {
    wire::Hello hello;
    bool is_ready = false;  // It has the join config and could take its first step.
    double first_seen = 0;
    double last_seen = 0;
  };

  // Ignores the request and returns null unless its sender has probed the folder of `job`.
  const Joiner* record(const wire::Note& request, JobId job, double now) {
    if (request.probed_job() != job) return nullptr;
    Joiner& joiner = joiners_.try_emplace(request.sender(), Joiner{{}, false, now}).first->second;
    return &(joiner = {request.caller(), request.is_ready(), joiner.first_seen, now});
  }
  void forget(ProcessId id) { joiners_.erase(id); }
  void forget_before(double time) {
    std::erase_if(joiners_, [&](const auto& entry) { return entry.second.last_seen < time; });
  }

  const std::map<ProcessId, Joiner>& all() const { return joiners_; }
  // Maps each task, as (is_ps, index), to the process that has waited longest for it.
  std::map<std::pair<bool, int>, const Joiner*> oldest_per_task() const {
    std::map<std::pair<bool, int>, const Joiner*> tasks;
    for (const auto& [id, joiner] : joiners_) {
      const Joiner*& oldest = tasks[{joiner.hello.is_ps(), joiner.hello.index()}];
      if (oldest == nullptr || joiner.first_seen < oldest->first_seen) oldest = &joiner;
    }
    return tasks;
  }
  // Returns true if another process claimed the same task earlier and was still asking at `time`.
  bool has_earlier_claim(const Joiner& joiner, double time) const {
    return std::ranges::any_of(joiners_, [&](const auto& entry) {
      const Joiner& other = entry.second;
      return is_same_task(other.hello, joiner.hello) && other.first_seen < joiner.first_seen &&
             other.last_seen >= time;
    });
  }

 private:
  std::map<ProcessId, Joiner> joiners_;
};

}  // namespace trainerd::inline comm
