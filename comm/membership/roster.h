// A Roster lists the members of one generation by rank, with the workers before the ps. Workers
// that see the train folder and have been members longest come first, so a newcomer does not
// displace the chief.
#pragma once

#include <memory>
#include <unordered_map>

#include "base/index.h"
#include "comm/ps.pb.h"

namespace trainerd::inline comm {

using ProcessId = std::uint64_t;
using JobId = std::uint64_t;

// Returns a name like "worker 1 on n2".
std::string name_of(const wire::Hello& process);
inline wire::Hello hello_with_id(ProcessId id) {
  wire::Hello process;
  process.set_id(id);
  return process;
}
inline bool is_same_task(const wire::Hello& a, const wire::Hello& b) {
  return a.is_ps() == b.is_ps() && a.index() == b.index();
}

class Roster {
 public:
  explicit Roster(wire::Generation generation);
  std::shared_ptr<const Roster> after(const wire::Change& change) const;

  const wire::Generation& whole() const { return generation_; }
  JobId job() const { return generation_.job(); }
  Index number() const { return generation_.number(); }

  int size() const { return generation_.members_size(); }
  int workers() const { return workers_; }
  const wire::Hello& operator[](int rank) const { return generation_.members(rank); }
  auto begin() const { return generation_.members().begin(); }
  auto end() const { return generation_.members().end(); }
  // Returns -1 for a process that is not a member.
  int rank_of(ProcessId id) const;
  bool has(ProcessId id) const { return rank_of(id) >= 0; }

  // These ranks host the server's shards. They are the ps, or workers if the job has no ps.
  const std::vector<int>& servers() const { return servers_; }
  // These ranks can become the coordinator, in this order.
  const std::vector<int>& candidates() const { return candidates_; }

 private:
  template <class Condition>
  std::vector<int> ranks_where(const Condition& holds) const;

  wire::Generation generation_;
  std::unordered_map<ProcessId, int> ranks_;
  int workers_ = 0;
  std::vector<int> servers_;
  std::vector<int> candidates_;
};

using SharedRoster = std::shared_ptr<const Roster>;

}  // namespace trainerd::inline comm
