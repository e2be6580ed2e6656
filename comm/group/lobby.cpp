#include "comm/group/lobby.h"

#include <algorithm>

namespace trainerd {

const Lobby::Caller* Lobby::hear(const wire::Note& knock, JobId job, double now) {
  if (knock.probed_job() != job) return nullptr;
  Caller& caller = callers_.try_emplace(knock.sender(), Caller{{}, false, now}).first->second;
  caller.hello = knock.caller();
  caller.is_ready = knock.is_ready();
  caller.last_knock = now;
  return &caller;
}

void Lobby::forget_before(double time) {
  std::erase_if(callers_, [&](const auto& entry) { return entry.second.last_knock < time; });
}

std::vector<const Lobby::Caller*> Lobby::by_seat() const {
  std::map<std::pair<bool, int>, const Caller*> seats;
  for (const auto& [id, caller] : callers_) {
    const Caller*& seated = seats[{caller.hello.is_ps(), caller.hello.index()}];
    if (seated == nullptr || caller.first_knock < seated->first_knock) seated = &caller;
  }
  std::vector<const Caller*> callers;
  callers.reserve(seats.size());
  for (const auto& [seat, caller] : seats) callers.push_back(caller);
  return callers;
}

bool Lobby::has_rival(const Caller& caller, double time) const {
  return std::any_of(callers_.begin(), callers_.end(), [&](const auto& entry) {
    const Caller& other = entry.second;
    return have_one_seat(other.hello, caller.hello) && other.first_knock < caller.first_knock &&
           other.last_knock >= time;
  });
}

std::vector<ProcessId> Lobby::ids() const {
  std::vector<ProcessId> ids;
  ids.reserve(callers_.size());
  for (const auto& [id, caller] : callers_) ids.push_back(id);
  return ids;
}

}  // namespace trainerd
