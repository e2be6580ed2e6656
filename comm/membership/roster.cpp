#include "comm/membership/roster.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.h"

namespace trainerd::inline comm {

using wire::Hello;

std::string name_of(const Hello& process) {
  return fmt::format("{} {} on {}", process.is_ps() ? "ps" : "worker", process.index(),
                     printable(process.host()));
}

template <class Condition>
std::vector<int> Roster::ranks_where(const Condition& holds) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < size(); ++rank) {
    if (holds((*this)[rank])) ranks.push_back(rank);
  }
  return ranks;
}

Roster::Roster(wire::Generation generation) : generation_(std::move(generation)) {
  const auto order = [](const Hello* one) {
    return std::tuple(one->is_ps(), !one->sees_folder() && !one->is_ps(), one->since(),
                      one->index());
  };
  auto& members = *generation_.mutable_members();
  std::sort(members.pointer_begin(), members.pointer_end(),
            [&](const Hello* a, const Hello* b) { return order(a) < order(b); });
  for (int rank = 0; rank < size(); ++rank) {
    ranks_[members[rank].id()] = rank;
    workers_ += members[rank].is_ps() ? 0 : 1;
  }
  servers_ = ranks_where([](const Hello& one) { return one.is_ps(); });
  if (servers_.empty()) {
    servers_ = ranks_where([](const Hello& one) { return one.may_serve() && one.port() > 0; });
  }
  if (servers_.empty()) servers_ = ranks_where([](const Hello& one) { return one.port() > 0; });
  candidates_ = ranks_where([&](const Hello& one) {
    return one.port() > 0 && (one.sees_folder() || !generation_.folder_decides());
  });
}

SharedRoster Roster::after(const wire::Change& change) const {
  wire::Generation next;
  next.set_job(job());
  next.set_number(number() + 1);
  next.set_folder_decides(generation_.folder_decides());
  next.set_first_workers(generation_.first_workers());
  next.set_cause(change.cause());
  next.set_reason(change.reason());
  const std::set<ProcessId> gone(change.gone().begin(), change.gone().end());
  for (const Hello& member : *this) {
    if (!gone.contains(member.id())) *next.add_members() = member;
  }
  for (const Hello& newcomer : change.come()) {
    (*next.add_members() = newcomer).set_since(next.number());
  }
  return std::make_shared<Roster>(std::move(next));
}

int Roster::rank_of(ProcessId id) const {
  const auto found = ranks_.find(id);
  return found == ranks_.end() ? -1 : found->second;
}

}  // namespace trainerd::inline comm
