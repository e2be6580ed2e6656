// How a process gets into a job, and how worker 0 founds one.

#include <algorithm>

#include "base/text.h"
#include "comm/group/membership.h"

namespace trainerd {

wire::Note Membership::own_knock() {
  Note knock = note(Note::KNOCK);
  *knock.mutable_caller() = self();
  knock.set_probed_job(now_ >= rests_until_ ? probed_ : 0);
  const bool is_briefed = self().is_ps() || (roster_ && ready_for_ == roster_->job());
  knock.set_is_ready(is_briefed && !status_.wants_out());
  // A process that was started in another's place is the witness that breaks a tie.
  if (roster_) look_for_deaths();
  knock.mutable_status()->set_knows_of_death(status_.knows_of_death());
  return knock;
}

void Membership::knock() {
  // Processes that were started together should not wait a whole beat for each other.
  next_beat_ = now_ + std::min(now_ / 4, beat_seconds());
  const Note knock = own_knock();
  const auto knock_at = [&](const std::string& addresses) {
    wire::Hello door;
    door.set_addresses(addresses);
    world_.send(door, knock);
  };
  if (leader_ != 0) world_.send((*roster_)[roster_->place_of(leader_)], knock);
  const bool is_founder = !self().is_ps() && self().index() == 0;
  if (!hears_of_job() && !is_founder && !options_.doors.empty()) knock_at(options_.doors[0]);

  // Any member may be the last, or the only one with a briefing.
  const Index members = roster_ ? roster_->size() : 0;
  const Index doors = hears_of_job() ? 0 : std::max<Index>(std::ssize(options_.doors) - 1, 0);
  if (members + doors > 0) {
    const Index turn = turn_++ % (members + doors);
    turn < members ? world_.send((*roster_)[static_cast<int>(turn)], knock)
                   : knock_at(options_.doors[turn - members + 1]);
  }
  if (!may_found()) return;
  if (options_.workers + options_.ps_count == 1) probe(founding_, true);
  found_if_all_are_there();
}

void Membership::probe(JobId job, bool founds_it) {
  if (std::exchange(probing_, job) != job) world_.look_for_folder(job, founds_it);
}

void Membership::find_folder(JobId job, bool is_there) {
  if (ending_ || is_member_ || job != probing_) return;
  probed_ = job;
  options_.self.set_sees_folder(is_there);
  if (job == founding_) {
    Note wait = note(Note::WAIT);
    wait.set_job(founding_);
    for (const ProcessId id : std::exchange(early_, {})) world_.send(known_as(id), wait);
  }
  knock();
}

void Membership::hear_knock(const Note& knock) {
  if (!is_member_) return may_found() ? answer_as_founder(knock) : void();
  tell_news(knock);
  const bool is_current = knock.job() == roster_->job() && knock.generation() == roster_->number();
  if (is_current && knock.status().knows_of_death()) status_.set_knows_of_death(true);
  if (roster_->has(knock.sender())) return;
  const Lobby::Caller* caller = lobby_.hear(knock, roster_->job(), now_);
  if (caller == nullptr || !coordinates() || attempt_) return;
  for (const wire::Hello& member : *roster_) {
    const bool is_there = member.id() == self().id() ||
                          peer(member.id()).heard > caller->first_knock + options_.timeout;
    if (have_one_seat(member, caller->hello) && is_there &&
        now_ > caller->first_knock + options_.timeout) {
      return refuse(*caller);
    }
  }
}

void Membership::answer_as_founder(const Note& knock) {
  probe(founding_, true);
  if (probed_ != founding_) {
    early_.insert(knock.sender());
    return;
  }
  Note wait = note(Note::WAIT);
  wait.set_job(founding_);
  reply(knock, wait);
  const Lobby::Caller* caller = lobby_.hear(knock, founding_, now_);
  if (caller == nullptr) return;
  if (have_one_seat(caller->hello, self()) ||
      lobby_.has_rival(*caller, caller->first_knock + options_.timeout)) {
    return refuse(*caller);
  }
  if (std::ssize(lobby_) + 1 >= options_.workers + options_.ps_count) found_if_all_are_there();
}

void Membership::refuse(const Lobby::Caller& caller) {
  Note refusal = note(Note::REFUSAL);
  refusal.set_refusal(
      fmt::format("the job has no free place for {}. Check --task_index", name_of(caller.hello)));
  world_.warn("refusing a peer: " + refusal.refusal());
  world_.send(caller.hello, refusal);
  lobby_.forget(caller.hello.id());
}

void Membership::found_if_all_are_there() {
  if (probed_ != founding_) return;
  wire::Generation first;
  *first.add_members() = self();
  for (const Lobby::Caller* caller : lobby_.by_seat()) {
    const wire::Hello& hello = caller->hello;
    const int seats = hello.is_ps() ? options_.ps_count : options_.workers;
    if (hello.index() >= 0 && hello.index() < seats) *first.add_members() = hello;
  }
  if (first.members_size() < options_.workers + options_.ps_count) return;
  first.set_job(founding_++);
  first.set_number(1);
  first.set_first_workers(options_.workers);
  first.set_folder_decides(std::all_of(
      first.members().begin(), first.members().end(),
      [](const wire::Hello& member) { return member.is_ps() || member.sees_folder(); }));
  briefing_.clear();
  install(std::make_shared<Roster>(first));
  Note news = note(Note::NEWS);
  *news.mutable_whole() = roster_->whole();
  for (const wire::Hello& member : *roster_) {
    if (member.id() != self().id()) world_.send(member, news);
  }
}

std::string Membership::awaited() const {
  constexpr std::size_t kMostNamed = 8;
  if (is_member_) return "enough of the job's other processes";
  if (hears_of_job()) return "the job to admit this process";
  if (roster_) return "any of the job's other processes";
  if (!may_found()) return probing_ != 0 ? "the others to reach worker 0" : "worker 0";
  std::set<std::pair<bool, int>> present{{false, 0}};
  for (const Lobby::Caller* caller : lobby_.by_seat()) {
    present.emplace(caller->hello.is_ps(), caller->hello.index());
  }
  std::vector<std::string> names;
  for (int i = -options_.ps_count; i < options_.workers && names.size() < kMostNamed; ++i) {
    const std::pair seat(i < 0, i < 0 ? i + options_.ps_count : i);
    if (present.contains(seat)) continue;
    names.push_back(fmt::format("{} {}", seat.first ? "ps" : "worker", seat.second));
  }
  return join(names, ", ");
}

}  // namespace trainerd
