// This file has the part of the protocol that every member runs.

#include "comm/membership/membership.h"

#include <algorithm>
#include <cmath>

namespace trainerd::inline comm {

Membership::Membership(Options options, MembershipIo& io)
    : options_(std::move(options)), io_(io), new_job_(self().id()) {}

wire::Note Membership::note(Note::Kind kind) const {
  Note note;
  note.set_kind(kind);
  note.set_sender(self().id());
  note.set_job(roster_ ? roster_->job() : 0);
  note.set_generation(roster_ ? roster_->number() : 0);
  if (kind == Note::STATUS || kind == Note::VOTE) *note.mutable_status() = status_;
  return note;
}

void Membership::send_to_members(const Roster& roster, const Note& note) {
  for (const wire::Hello& member : roster) {
    if (member.id() != self().id()) io_.send(member, note);
  }
}

void Membership::tick(double seconds) {
  now_ += std::min(seconds, heartbeat_seconds());
  if (ending_) return;
  pending_joins_.forget_before(now_ - options_.timeout);
  const bool is_due = now_ >= next_heartbeat_;
  if (is_due) next_heartbeat_ = now_ + heartbeat_seconds();
  if (!is_member_) {
    if (is_due) send_join_requests();
  } else if (coordinates()) {
    coordinate(is_due);
  } else {
    follow(is_due);
  }
}

void Membership::receive(const Note& note) {
  if (ending_ || note.sender() == self().id() || ended_jobs_.contains(note.job())) return;
  switch (note.kind()) {
    case Note::KNOCK:
      return on_join_request(note);
    case Note::WAIT:
      if (!is_member_ && !knows_live_job()) probe(note.job());
      return;
    case Note::NEWS:
      return on_news(note);
    case Note::END:
      return on_end(note);
    default:
      break;
  }
  if (!is_member_) return reply(note, join_request());
  if (note.job() != roster_->job()) return;
  if (note.generation() < roster_->number()) return send_news(note);
  if (note.generation() > roster_->number()) return reply(note, this->note(Note::STATUS));
  if (!roster_->has(note.sender())) return;
  if (note.kind() != Note::STATUS && note.kind() != Note::VOTE) return on_coordinator_note(note);

  peer(note.sender()) = {now_, false, note.status()};
  if (note.status().knows_of_death()) status_.set_knows_of_death(true);
  if (note.kind() == Note::VOTE) on_vote(note);
  if (coordinates() && !attempt_ && (note.status().blames() != 0 || note.status().is_paused())) {
    coordinate(false);
  }
}

void Membership::on_connection_lost(ProcessId id) {
  pending_joins_.forget(id);
  if (ending_ || !is_member_ || !roster_->has(id) || id == self().id()) return;
  Peer& lost = peer(id);
  lost.last_heard = std::min(lost.last_heard, now_ - options_.timeout);
  lost.is_lost = true;
  tick(0);
}

void Membership::on_news(const Note& news) {
  const bool is_same_job = roster_ && news.job() == roster_->job();
  if (!is_same_job && (is_member_ || !news.has_whole())) return;
  // While one job is known to be live, news of another counts only if it includes this process.
  if (!is_same_job && knows_live_job() && !Roster(news.whole()).has(self().id())) return;
  last_news_ = now_;
  if (!is_same_job) {
    join_config_.clear();
    pending_joins_ = {};
  }
  if (!news.briefing().empty() && ready_for_ != news.job()) join_config_ = news.briefing();
  if (news.has_whole() && (!is_same_job || news.generation() > roster_->number())) {
    install(std::make_shared<Roster>(news.whole()));
  } else if (news.has_change() && news.generation() == roster_->number() + 1) {
    install(roster_->after(news.change()), &news.change());
  }
  if (!is_member_) probe(roster_->job());
}

// A change is far smaller than a roster, so sending it keeps the coordinator's traffic linear.
void Membership::send_news(const Note& behind) {
  Note news = note(Note::NEWS);
  const Index lag = behind.job() == roster_->job() ? roster_->number() - behind.generation() : 2;
  if (lag == 1 && last_change_) {
    *news.mutable_change() = *last_change_;
  } else if (lag > 0) {
    *news.mutable_whole() = roster_->whole();
  }
  if (behind.kind() == Note::KNOCK && !behind.is_ready() && ready_for_ == roster_->job()) {
    news.set_briefing(join_config_);
  }
  reply(behind, news);
}

void Membership::install(SharedRoster roster, const wire::Change* change) {
  const bool was_member = is_member_;
  std::vector<Peer> peers(roster->size(), {now_});
  for (int rank = 0; was_member && rank < roster->size(); ++rank) {
    const ProcessId id = (*roster)[rank].id();
    if (roster_->has(id) && peer(id).is_lost) peers[rank] = {peer(id).last_heard, true};
  }
  const bool is_soon = now_ - installed_at_ < 4 * options_.timeout;
  reconnects_ = roster->whole().cause() != "reconnect" ? 0 : is_soon ? reconnects_ + 1 : 1;
  last_change_ = change != nullptr ? std::optional(*change) : std::nullopt;
  roster_ = std::move(roster);
  peers_ = std::move(peers);
  is_member_ = roster_->has(self().id());
  coordinator_ = roster_->candidates().empty() ? 0 : (*roster_)[roster_->candidates()[0]].id();
  installed_at_ = next_heartbeat_ = last_news_ = now_;
  voter_ = {};
  attempt_.reset();
  has_offered_ = wants_pause_ = false;
  status_.clear_blames();
  status_.clear_is_paused();
  status_.clear_knows_of_death();
  for (const wire::Hello& member : *roster_) pending_joins_.forget(member.id());
  if (is_member_) last_connected_ = now_;
  if (is_member_ || !was_member) return;

  // Each eviction doubles the back-off, so that a flaky process cannot keep disrupting the others.
  pending_joins_ = {};
  backoff_until_ = now_ + options_.timeout * (std::exp2(std::min(evictions_++, 4)) - 1);
}

void Membership::on_coordinator_note(const Note& request) {
  if (request.sender() != coordinator_) {
    const bool is_senior = roster_->rank_of(request.sender()) < roster_->rank_of(coordinator_);
    const bool has_coordinator = heard_coordinator_within(options_.timeout / 2);
    if (!is_senior && (coordinates() || has_coordinator)) return;
    coordinator_ = request.sender();
    attempt_.reset();
  }
  peer(coordinator_) = {now_};
  if (request.kind() == Note::BEAT) {
    wants_pause_ = request.wants_pause();
    last_connected_ = now_;
    return;
  }
  check_for_deaths();
  Note vote = note(Note::VOTE);
  voter_.answer(request, vote);
  reply(request, vote);
}

void Membership::follow(bool is_due) {
  if (is_due) report();
  if (heard_coordinator_within(options_.timeout)) return;
  // The others may be in a newer generation already, so this process asks them in turn.
  if (is_due) io_.send((*roster_)[static_cast<int>(turn_++ % roster_->size())], note(Note::STATUS));

  const std::vector<int>& candidates = roster_->candidates();
  const auto own = std::find(candidates.begin(), candidates.end(), roster_->rank_of(self().id()));
  if (own == candidates.end()) return;
  // Later candidates wait longer, so that an earlier one's poll reaches them before they compete.
  const double delay =
      std::log2(std::max<Index>(own - candidates.begin(), 1)) * heartbeat_seconds() / 2;
  if (!heard_coordinator_within(options_.timeout + delay)) take_over();
}

void Membership::report() {
  if (coordinates()) {
    coordinate(false);
  } else if (coordinator_ != 0) {
    io_.send((*roster_)[roster_->rank_of(coordinator_)], note(Note::STATUS));
  }
}

void Membership::check_for_deaths() {
  const auto is_dead = [&](const wire::Hello& member) {
    return member.machine() == self().machine() && io_.has_died(member);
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

void Membership::set_activity(const Activity::Snapshot& activity) {
  status_.set_doing(activity.doing);
  status_.set_waits(activity.waits);
  status_.set_seconds(static_cast<float>(activity.seconds));
}

void Membership::set_join_config(JobId job, std::string text) {
  join_config_ = std::move(text);
  ready_for_ = job;
  next_heartbeat_ = now_;
}

void Membership::end(const Ending& ending) {
  if (ending_) return;
  ending_ = ending;
  if (!is_member_) return;
  Note end = note(Note::END);
  end.mutable_ending()->set_status(static_cast<int>(ending.status));
  end.mutable_ending()->set_reason(ending.reason);
  if (!coordinates() && heard_coordinator_within(options_.timeout / 2)) {
    return io_.send((*roster_)[roster_->rank_of(coordinator_)], end);
  }
  send_to_members(*roster_, end);
  for (const auto& [id, joiner] : pending_joins_.all()) io_.send(hello_with_id(id), end);
}

// An evicted process cannot end the job, because its view may be long out of date.
void Membership::on_end(const Note& note) {
  if (!roster_ || note.job() != roster_->job()) return;
  if (note.generation() <= roster_->number() && !roster_->has(note.sender())) return;
  const Ending ending{static_cast<ExitStatus>(note.ending().status()), note.ending().reason(),
                      Ending::Printer::another_process};
  if (coordinates()) return end(ending);
  ending_ = ending;
}

}  // namespace trainerd::inline comm
