// The coordinator's part: it watches the members, and gets the next generation chosen.

#include <algorithm>

#include "base/text.h"
#include "comm/group/membership.h"

namespace trainerd {
namespace {

constexpr Index kBallotsPerRound = Index{1} << 20;  // One for each place.
constexpr int kMostQuarrels = 2;

std::string listed(std::vector<std::string> names) {
  constexpr Index kMostNamed = 4;
  const Index more = std::ssize(names) - kMostNamed;
  if (more <= 0) return join(names, ", ");
  names.resize(kMostNamed);
  return fmt::format("{} and {} more", join(names, ", "), more);
}

}  // namespace

// The others have had no reason to talk to this one, so they get a moment to answer.
void Membership::take_over() {
  for (int place = 0; place < roster_->size(); ++place) {
    if ((*roster_)[place].id() == leader_ || peers_[place].is_lost) continue;
    peers_[place] = {now_ - 0.6 * options_.timeout};
  }
  leader_ = self().id();
  open_election();
}

void Membership::coordinate(bool is_due) {
  peer(self().id()) = {now_, false, status_};
  if (attempt_) {
    if (is_due) canvass();
    return pursue();
  }
  if (needs_change()) return open_election();
  last_at_home_ = now_;
  if (!is_due) return;
  beat();
  watch_holdups();
}

bool Membership::needs_change() {
  bool all_have_paused = true;
  for (int place = 0; place < roster_->size(); ++place) {
    const Peer& member = peers_[place];
    if (now_ - member.heard >= options_.timeout || member.status.blames() != 0) return true;
    all_have_paused = all_have_paused && (place >= roster_->workers() || member.status.is_paused());
  }
  return all_have_paused;
}

void Membership::beat() {
  const wire::Change planned = compose(true);
  wants_pause_ = options_.carries_on && planned.gone_size() + planned.come_size() > 0;
  Note beat = note(Note::BEAT);
  beat.set_wants_pause(wants_pause_);
  for (const wire::Hello& member : *roster_) {
    if (member.id() != self().id()) world_.send(member, beat);
  }
}

void Membership::watch_holdups() {
  std::vector<HoldupWatch::Worker> workers;
  for (int rank = 0; rank < roster_->workers(); ++rank) {
    const wire::Status& status = peers_[rank].status;
    // One that has fallen silent is another matter.
    if (now_ - peers_[rank].heard > options_.timeout / 2 || status.doing().empty()) return;
    workers.push_back(
        {name_of((*roster_)[rank]), {status.doing(), status.waits(), status.seconds()}});
  }
  const auto holdup = holdups_.check(workers, options_.timeout, options_.patience);
  if (!holdup) return;
  holdup->is_fatal ? end({ExitStatus::failed, holdup->text}) : world_.warn(holdup->text);
}

void Membership::open_election() {
  look_for_deaths();
  const Index round = std::max(voter_.promised(), highest_ballot_) / kBallotsPerRound + 1;
  const Index ballot = round * kBallotsPerRound + roster_->place_of(self().id());
  attempt_ = {{ballot, roster_->size(), status_.knows_of_death()}, now_};
  canvass();
  pursue();
}

// This is also the heartbeat while an election lasts.
void Membership::canvass() {
  const bool proposes = attempt_->proposal && !roster_->whole().folder_decides();
  Note call = note(proposes ? Note::PROPOSE : Note::POLL);
  call.set_ballot(attempt_->election.ballot());
  if (proposes) *call.mutable_change() = *attempt_->proposal;
  for (const wire::Hello& member : *roster_) {
    if (member.id() != self().id()) world_.send(member, call);
  }
  look_for_deaths();
  Note vote = note(Note::VOTE);
  voter_.answer(call, vote);
  attempt_->election.count(vote);
}

void Membership::hear_vote(const Note& vote) {
  if (!attempt_) return;
  highest_ballot_ = std::max(highest_ballot_, vote.ballot());
  attempt_->election.count(vote);
  pursue();
}

void Membership::pursue() {
  const Election& election = attempt_->election;
  const bool folder_decides = roster_->whole().folder_decides();
  peer(self().id()) = {now_, false, status_};
  if (attempt_->proposal && election.has_chosen()) return announce(*attempt_->proposal);
  const bool is_outbid = highest_ballot_ > election.ballot();
  const bool has_news = !folder_decides && status_.knows_of_death() && !election.knows_of_death();
  if (is_outbid || has_news) return open_election();
  if (attempt_->proposal || has_offered_) return;

  for (int place = 0; place < roster_->size(); ++place) {
    const bool may_yet_vote = !election.has_voted((*roster_)[place].id()) &&
                              now_ - peers_[place].heard < options_.timeout;
    if (may_yet_vote && now_ - attempt_->began < 2 * options_.timeout) return;
  }
  const wire::Change change = election.earlier().value_or(compose());
  if (!options_.carries_on) {
    // One that broke off because it fails is about to say why.
    const bool may_hear_more = change.gone().empty() && now_ - attempt_->began < options_.timeout;
    return may_hear_more ? void() : end({ExitStatus::failed, change.reason()});
  }
  if (!election.earlier() && should_wait(change)) return;
  if (folder_decides) {
    has_offered_ = true;
    world_.offer(roster_->job(), roster_->number() + 1, *(attempt_->proposal = change));
  } else if (election.may_propose()) {
    attempt_->proposal = change;
    canvass();
    pursue();
  }
}

bool Membership::stays(int place) const {
  return !attempt_ || (attempt_->election.has_voted((*roster_)[place].id()) &&
                       now_ - peers_[place].heard < options_.timeout);
}

// The folder would let any side win, so the smaller ones give the others a start.
bool Membership::should_wait(const wire::Change& change) {
  int ours = 0;
  int theirs = 0;
  bool has_worker = std::any_of(change.come().begin(), change.come().end(),
                                [](const wire::Hello& one) { return !one.is_ps(); });
  for (int place = 0; place < roster_->size(); ++place) {
    ours += stays(place) ? 1 : 0;
    theirs += stays(place) || peers_[place].is_lost ? 0 : 1;
    has_worker = has_worker || (stays(place) && place < roster_->workers());
  }
  // Servers alone have nothing to go on with, and a silent worker may have the only state.
  if (!has_worker) return true;
  if (!roster_->whole().folder_decides() || ours > theirs) return false;
  const bool is_first_heir = roster_->heirs()[0] == roster_->place_of(self().id());
  const double delay = ours < theirs ? 0.8 : is_first_heir ? 0 : 0.2;
  if (!attempt_->ready_since) attempt_->ready_since = now_;
  return now_ - *attempt_->ready_since < delay * options_.timeout;
}

wire::Change Membership::compose(bool as_if_paused) const {
  wire::Change change;
  const std::optional<int> expelled = troublemaker();
  std::vector<int> staying;
  std::vector<std::string> lost;
  bool is_paused = true;
  for (int place = 0; place < roster_->size(); ++place) {
    const wire::Hello& member = (*roster_)[place];
    if (stays(place) && place != expelled) {
      staying.push_back(place);
      is_paused = is_paused && (member.is_ps() || as_if_paused || peers_[place].status.is_paused());
      continue;
    }
    change.add_gone(member.id());
    lost.push_back(fmt::format("{} ({})", name_of(member),
                               place == expelled       ? "others cannot reach it"
                               : peers_[place].is_lost ? "it has gone"
                                                       : "it is silent"));
  }

  // Only at a pause do all workers have the same state, so that any can go.
  std::vector<std::string> left;
  const auto is_worker = [&](int place) { return place < roster_->workers(); };
  const auto stays_on = [&](int place) { return !peers_[place].status.wants_out(); };
  const bool has_successor = std::any_of(staying.begin(), staying.end(), [&](int place) {
    return is_worker(place) && stays_on(place) && (*roster_)[place].port() > 0;
  });
  std::set<std::pair<bool, int>> seats;
  for (const int place : staying) {
    const wire::Hello& member = (*roster_)[place];
    seats.emplace(member.is_ps(), member.index());
    if (!is_paused || !has_successor || stays_on(place)) continue;
    change.add_gone(member.id());
    left.push_back(name_of(member));
  }

  // With no worker there is no briefing either.
  const bool takes_anyone = std::none_of(staying.begin(), staying.end(), is_worker);
  std::vector<std::string> joined;
  for (const Lobby::Caller* caller : lobby_.by_seat()) {
    const wire::Hello& hello = caller->hello;
    if (seats.contains({hello.is_ps(), hello.index()}) || !(caller->is_ready || takes_anyone))
      continue;
    *change.add_come() = hello;
    joined.push_back(name_of(hello));
  }

  std::vector<std::string> parts;
  if (!lost.empty()) parts.push_back("lost " + listed(lost));
  if (!left.empty()) parts.push_back(listed(left) + " left");
  if (!joined.empty()) parts.push_back(listed(joined) + " joined");
  const bool is_put_off = parts.empty() && is_paused && !std::ranges::all_of(staying, stays_on);
  if (is_put_off) parts.emplace_back("no worker can leave until another is there to go on");
  change.set_reason(parts.empty() ? "a connection broke" : join(parts, "; "));
  change.set_cause(!lost.empty()                 ? "loss"
                   : !left.empty() || is_put_off ? "leave"
                   : !joined.empty()             ? "join"
                                                 : "reconnect");
  return change;
}

// When new connections do not help, the member that most complaints involve has to go.
std::optional<int> Membership::troublemaker() const {
  if (quarrels_ < kMostQuarrels || now_ - installed_ > 4 * options_.timeout) return std::nullopt;
  std::vector<int> marks(roster_->size());
  for (int place = 0; place < roster_->size(); ++place) {
    if (!stays(place)) return std::nullopt;
    const int blamed = roster_->place_of(peers_[place].status.blames());
    if (blamed < 0) continue;
    ++marks[place];
    ++marks[blamed];
  }
  if (roster_->workers() == 1) marks[0] = 0;
  const auto most = std::max_element(marks.rbegin(), marks.rend());
  return *most > 0 ? std::optional(static_cast<int>(marks.rend() - most - 1)) : std::nullopt;
}

void Membership::hear_folder(JobId job, Index number, FolderAnswer answer,
                             const wire::Change& kept) {
  if (ending_ || !is_member_ || job != roster_->job() || number != roster_->number() + 1) return;
  has_offered_ = false;
  if (answer == FolderAnswer::decided) return announce(kept);
  if (attempt_) attempt_->proposal.reset();
  if (answer == FolderAnswer::failed) return;
  // The job has ended, or another has taken its folder.
  over_.insert(job);
  roster_ = nullptr;
  is_member_ = false;
  leader_ = 0;
  attempt_.reset();
  lobby_ = {};
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it may belong to what `install` resets.
void Membership::announce(wire::Change change) {
  const SharedRoster before = roster_;
  install(before->after(change), &change);
  Note news = note(Note::NEWS);
  *news.mutable_change() = change;
  for (const wire::Hello& member : *before) {
    if (member.id() != self().id()) world_.send(member, news);
  }
  for (const wire::Hello& newcomer : change.come()) world_.send(newcomer, news);
}

}  // namespace trainerd
