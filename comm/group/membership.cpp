// What every member does. A newcomer's part is in knocking.cpp, and the coordinator's in
// coordinating.cpp.

#include "comm/group/membership.h"

#include <algorithm>
#include <cmath>

namespace trainerd {

Membership::Membership(Options options, World& world)
    : options_(std::move(options)), world_(world), founding_(self().id()) {}

wire::Note Membership::note(Note::Kind kind) const {
  Note note;
  note.set_kind(kind);
  note.set_sender(self().id());
  note.set_job(roster_ ? roster_->job() : 0);
  note.set_generation(roster_ ? roster_->number() : 0);
  if (kind == Note::STATUS || kind == Note::VOTE) *note.mutable_status() = status_;
  return note;
}

void Membership::reply(const Note& to, const Note& answer) {
  world_.send(known_as(to.sender()), answer);
}

void Membership::tick(double seconds) {
  now_ += std::min(seconds, beat_seconds());
  if (ending_) return;
  lobby_.forget_before(now_ - options_.timeout);
  const bool is_due = now_ >= next_beat_;
  if (is_due) next_beat_ = now_ + beat_seconds();
  if (!is_member_) {
    if (is_due) knock();
  } else if (coordinates()) {
    coordinate(is_due);
  } else {
    follow(is_due);
  }
}

void Membership::receive(const Note& note) {
  if (ending_ || note.sender() == self().id() || over_.contains(note.job())) return;
  switch (note.kind()) {
    case Note::KNOCK:
      return hear_knock(note);
    case Note::WAIT:
      if (!is_member_ && !hears_of_job()) probe(note.job());
      return;
    case Note::NEWS:
      return hear_news(note);
    case Note::END:
      return hear_end(note);
    default:
      break;
  }
  if (!is_member_) return reply(note, own_knock());
  if (note.job() != roster_->job()) return;
  if (note.generation() < roster_->number()) return tell_news(note);
  if (note.generation() > roster_->number()) return reply(note, this->note(Note::STATUS));
  if (!roster_->has(note.sender())) return;
  if (note.kind() != Note::STATUS && note.kind() != Note::VOTE) return hear_leader(note);

  peer(note.sender()) = {now_, false, note.status()};
  if (note.status().knows_of_death()) status_.set_knows_of_death(true);
  if (note.kind() == Note::VOTE) hear_vote(note);
  if (coordinates() && !attempt_ && (note.status().blames() != 0 || note.status().is_paused())) {
    coordinate(false);
  }
}

void Membership::lose(ProcessId id) {
  lobby_.forget(id);
  if (ending_ || !is_member_ || !roster_->has(id) || id == self().id()) return;
  Peer& lost = peer(id);
  lost.heard = std::min(lost.heard, now_ - options_.timeout);
  lost.is_lost = true;
  tick(0);
}

void Membership::hear_news(const Note& news) {
  const bool is_same_job = roster_ && news.job() == roster_->job();
  if (!is_same_job && (is_member_ || !news.has_whole())) return;
  // Of two jobs, the one that runs goes before one that only may.
  if (!is_same_job && hears_of_job() && !Roster(news.whole()).has(self().id())) return;
  last_news_ = now_;
  if (!is_same_job) {
    briefing_.clear();
    lobby_ = {};
  }
  if (!news.briefing().empty() && ready_for_ != news.job()) briefing_ = news.briefing();
  if (news.has_whole() && (!is_same_job || news.generation() > roster_->number())) {
    install(std::make_shared<Roster>(news.whole()));
  } else if (news.has_change() && news.generation() == roster_->number() + 1) {
    install(roster_->after(news.change()), &news.change());
  }
  if (!is_member_) probe(roster_->job());
}

// A change is far smaller than a roster, which keeps the coordinator's traffic linear.
void Membership::tell_news(const Note& behind) {
  Note news = note(Note::NEWS);
  const Index lag = behind.job() == roster_->job() ? roster_->number() - behind.generation() : 2;
  if (lag == 1 && last_change_) {
    *news.mutable_change() = *last_change_;
  } else if (lag > 0) {
    *news.mutable_whole() = roster_->whole();
  }
  if (behind.kind() == Note::KNOCK && !behind.is_ready() && ready_for_ == roster_->job()) {
    news.set_briefing(briefing_);
  }
  reply(behind, news);
}

void Membership::install(SharedRoster roster, const wire::Change* change) {
  const bool was_member = is_member_;
  std::vector<Peer> peers(roster->size(), {now_});
  for (int place = 0; was_member && place < roster->size(); ++place) {
    const ProcessId id = (*roster)[place].id();
    if (roster_->has(id) && peer(id).is_lost) peers[place] = {peer(id).heard, true};
  }
  const bool is_soon = now_ - installed_ < 4 * options_.timeout;
  quarrels_ = roster->whole().cause() != "reconnect" ? 0 : is_soon ? quarrels_ + 1 : 1;
  last_change_ = change != nullptr ? std::optional(*change) : std::nullopt;
  roster_ = std::move(roster);
  peers_ = std::move(peers);
  is_member_ = roster_->has(self().id());
  leader_ = roster_->heirs().empty() ? 0 : (*roster_)[roster_->heirs()[0]].id();
  installed_ = next_beat_ = last_news_ = now_;
  voter_ = {};
  attempt_.reset();
  has_offered_ = wants_pause_ = false;
  status_.clear_blames();
  status_.clear_is_paused();
  status_.clear_knows_of_death();
  for (const wire::Hello& member : *roster_) lobby_.forget(member.id());
  if (is_member_) last_at_home_ = now_;
  if (is_member_ || !was_member) return;

  // One that keeps being left out must not keep the others from working.
  lobby_ = {};
  rests_until_ = now_ + options_.timeout * (std::exp2(std::min(evictions_++, 4)) - 1);
}

void Membership::hear_leader(const Note& call) {
  if (call.sender() != leader_) {
    const bool is_senior = roster_->place_of(call.sender()) < roster_->place_of(leader_);
    const bool is_led = leader_ != 0 && silence_of(leader_) < options_.timeout / 2;
    if (!is_senior && (coordinates() || is_led)) return;
    leader_ = call.sender();
    attempt_.reset();
  }
  peer(leader_) = {now_};
  if (call.kind() == Note::BEAT) {
    wants_pause_ = call.wants_pause();
    last_at_home_ = now_;
    return;
  }
  look_for_deaths();
  Note vote = note(Note::VOTE);
  voter_.answer(call, vote);
  reply(call, vote);
}

void Membership::follow(bool is_due) {
  if (is_due) report();
  if (leader_ != 0 && silence_of(leader_) < options_.timeout) return;
  // The others may have moved on.
  if (is_due)
    world_.send((*roster_)[static_cast<int>(turn_++ % roster_->size())], note(Note::STATUS));

  const std::vector<int>& heirs = roster_->heirs();
  const auto own = std::find(heirs.begin(), heirs.end(), roster_->place_of(self().id()));
  if (own == heirs.end()) return;
  // Each heir leaves those before it a moment, in which their poll makes it their follower.
  const double delay = std::log2(std::max<Index>(own - heirs.begin(), 1)) * beat_seconds() / 2;
  if (silence_of(leader_) >= options_.timeout + delay) take_over();
}

void Membership::report() {
  if (coordinates()) {
    coordinate(false);
  } else if (leader_ != 0) {
    world_.send((*roster_)[roster_->place_of(leader_)], note(Note::STATUS));
  }
}

void Membership::look_for_deaths() {
  const auto is_dead = [&](const wire::Hello& member) {
    return member.machine() == self().machine() && world_.has_died(member);
  };
  if (std::any_of(roster_->begin(), roster_->end(), is_dead)) status_.set_knows_of_death(true);
}

void Membership::blame(ProcessId id) {
  if (ending_ || !is_member_ || status_.blames() != 0) return;
  status_.set_blames(id);
  report();
}

void Membership::pause() {
  if (ending_ || !is_member_) return;
  status_.set_is_paused(true);
  report();
}

void Membership::set_activity(const Activity::Reading& activity) {
  status_.set_doing(activity.doing);
  status_.set_waits(activity.waits);
  status_.set_seconds(static_cast<float>(activity.seconds));
}

void Membership::set_briefing(JobId job, std::string text) {
  briefing_ = std::move(text);
  ready_for_ = job;
  next_beat_ = now_;
}

void Membership::end(const Ending& ending) {
  if (ending_) return;
  ending_ = ending;
  if (!is_member_) return;
  Note end = note(Note::END);
  end.mutable_ending()->set_status(static_cast<int>(ending.status));
  end.mutable_ending()->set_reason(ending.reason);
  if (!coordinates() && leader_ != 0 && silence_of(leader_) < options_.timeout / 2) {
    return world_.send((*roster_)[roster_->place_of(leader_)], end);
  }
  for (const wire::Hello& member : *roster_) {
    if (member.id() != self().id()) world_.send(member, end);
  }
  for (const ProcessId caller : lobby_.ids()) world_.send(known_as(caller), end);
}

// One that was left out has no say, and may have slept through much.
void Membership::hear_end(const Note& note) {
  if (!roster_ || note.job() != roster_->job()) return;
  if (note.generation() <= roster_->number() && !roster_->has(note.sender())) return;
  const Ending ending{static_cast<ExitStatus>(note.ending().status()), note.ending().reason(),
                      true};
  if (coordinates()) return end(ending);
  ending_ = ending;
}

}  // namespace trainerd
