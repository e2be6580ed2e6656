#pragma once

#include <memory>
#include <unordered_map>

#include "base/index.h"
#include "comm/ps.pb.h"

namespace trainerd {

using ProcessId = std::uint64_t;
using JobId = std::uint64_t;

// "worker 1 on n2"
std::string name_of(const wire::Hello& process);
inline wire::Hello known_as(ProcessId id) {
  wire::Hello process;
  process.set_id(id);
  return process;
}
inline bool have_one_seat(const wire::Hello& a, const wire::Hello& b) {
  return a.is_ps() == b.is_ps() && a.index() == b.index();
}

// The members of one generation. Workers come first, and a worker's place is its rank. Those that
// see the train folder and have been in the job longest lead, so a newcomer takes nobody's duties.
class Roster {
 public:
  explicit Roster(wire::Generation generation);
  std::shared_ptr<const Roster> after(const wire::Change& change) const;

  const wire::Generation& whole() const { return generation_; }
  JobId job() const { return generation_.job(); }
  Index number() const { return generation_.number(); }

  int size() const { return generation_.members_size(); }
  int workers() const { return workers_; }
  const wire::Hello& operator[](int place) const { return generation_.members(place); }
  auto begin() const { return generation_.members().begin(); }
  auto end() const { return generation_.members().end(); }
  // -1 for one that is no member.
  int place_of(ProcessId id) const;
  bool has(ProcessId id) const { return place_of(id) >= 0; }

  // The places of those that hold the shards: the ps, or with none the workers.
  const std::vector<int>& servers() const { return servers_; }
  // The places of those that can coordinate, in their order of succession.
  const std::vector<int>& heirs() const { return heirs_; }

 private:
  template <class Condition>
  std::vector<int> places_where(const Condition& holds) const;

  wire::Generation generation_;
  std::unordered_map<ProcessId, int> places_;
  int workers_ = 0;
  std::vector<int> servers_;
  std::vector<int> heirs_;
};

using SharedRoster = std::shared_ptr<const Roster>;

}  // namespace trainerd
