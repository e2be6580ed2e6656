// This file has the coordinator's part: it watches the members and gets the next generation chosen.

#include <algorithm>

#include "base/text.h"
#include "comm/membership/membership.h"

namespace trainerd::inline comm {
namespace {

constexpr Index kBallotsPerRound = Index{1} << 20;  // Each rank has its own ballot in a round.
constexpr int kMaxReconnects = 2;

std::string listed(std::vector<std::string> names) {
  constexpr Index kMaxNamed = 4;
  const Index more = std::ssize(names) - kMaxNamed;
  if (more <= 0) return join(names, ", ");
  names.resize(kMaxNamed);
  return fmt::format("{} and {} more", join(names, ", "), more);
}

}  // namespace

// The members were sending heartbeats to the old coordinator, so they get some time to answer.
void Membership::take_over() {
  for (int rank = 0; rank < roster_->size(); ++rank) {
    if ((*roster_)[rank].id() == coordinator_ || peers_[rank].is_lost) continue;
    peers_[rank] = {now_ - 0.6 * options_.timeout};
  }
  coordinator_ = self().id();
  open_election();
}

void Membership::coordinate(bool is_due) {
  peer(self().id()) = {now_, false, status_};
  if (attempt_) {
    if (is_due) request_votes();
    return advance_election();
  }
  if (needs_change()) return open_election();
  last_connected_ = now_;
  if (!is_due) return;
  send_heartbeats();
  check_stalls();
}

bool Membership::needs_change() {
  bool all_have_paused = true;
  for (int rank = 0; rank < roster_->size(); ++rank) {
    const Peer& member = peers_[rank];
    if (silence_of(rank) >= options_.timeout || member.status.blames() != 0) return true;
    all_have_paused = all_have_paused && (rank >= roster_->workers() || member.status.is_paused());
  }
  return all_have_paused;
}

void Membership::send_heartbeats() {
  const wire::Change planned = plan_change(true);
  wants_pause_ = options_.is_elastic && planned.gone_size() + planned.come_size() > 0;
  Note heartbeat = note(Note::BEAT);
  heartbeat.set_wants_pause(wants_pause_);
  send_to_members(*roster_, heartbeat);
}

void Membership::check_stalls() {
  std::vector<StallDetector::Worker> workers;
  for (int rank = 0; rank < roster_->workers(); ++rank) {
    const wire::Status& status = peers_[rank].status;
    // A silent worker is left to the heartbeat timeout.
    if (silence_of(rank) > options_.timeout / 2 || status.doing().empty()) return;
    workers.push_back(
        {name_of((*roster_)[rank]), {status.doing(), status.waits(), status.seconds()}});
  }
  const auto stall = stall_detector_.check(workers, options_.timeout, options_.stall_timeout);
  if (!stall) return;
  stall->is_fatal ? fail_job(stall->text) : io_.warn(stall->text);
}

// The reason is printed before any peer hears of it, because a launcher may kill this process as
// soon as a peer has exited.
void Membership::fail_job(const std::string& reason) {
  if (ending_) return;
  io_.print_error(reason);
  end({ExitStatus::failed, reason, Ending::Printer::this_process});
}

void Membership::open_election() {
  check_for_deaths();
  const Index round = std::max(voter_.promised(), highest_ballot_) / kBallotsPerRound + 1;
  const Index ballot = round * kBallotsPerRound + roster_->rank_of(self().id());
  const bool knows_of_death = status_.knows_of_death();
  attempt_ = {{ballot, options_.quorum(roster_->size(), knows_of_death), knows_of_death}, now_};
  request_votes();
  advance_election();
}

// These requests also serve as the coordinator's heartbeat during an election.
void Membership::request_votes() {
  const bool proposes = attempt_->proposal && !roster_->whole().folder_decides();
  Note request = note(proposes ? Note::PROPOSE : Note::POLL);
  request.set_ballot(attempt_->election.ballot());
  if (proposes) *request.mutable_change() = *attempt_->proposal;
  send_to_members(*roster_, request);
  check_for_deaths();
  Note vote = note(Note::VOTE);
  voter_.answer(request, vote);
  attempt_->election.count(vote);
}

void Membership::on_vote(const Note& vote) {
  if (!attempt_) return;
  highest_ballot_ = std::max(highest_ballot_, vote.ballot());
  attempt_->election.count(vote);
  advance_election();
}

void Membership::advance_election() {
  const Election& election = attempt_->election;
  const bool folder_decides = roster_->whole().folder_decides();
  peer(self().id()) = {now_, false, status_};
  if (attempt_->proposal && election.has_chosen()) return announce(*attempt_->proposal);
  const bool is_outbid = highest_ballot_ > election.ballot();
  const bool has_news = !folder_decides && status_.knows_of_death() && !election.knows_of_death();
  if (is_outbid || has_news) return open_election();
  if (attempt_->proposal || has_offered_) return;

  for (int rank = 0; rank < roster_->size(); ++rank) {
    const bool may_yet_vote =
        !election.has_voted((*roster_)[rank].id()) && silence_of(rank) < options_.timeout;
    if (may_yet_vote && now_ - attempt_->began < 2 * options_.timeout) return;
  }
  const wire::Change change = election.earlier().value_or(plan_change());
  if (!options_.is_elastic) {
    // A process that broke the exchange because it is failing will soon send its own error.
    const bool may_hear_more = change.gone().empty() && now_ - attempt_->began < options_.timeout;
    return may_hear_more ? void() : fail_job(change.reason());
  }
  if (!election.earlier() && should_wait(change)) return;
  if (folder_decides) {
    has_offered_ = true;
    io_.offer(roster_->job(), roster_->number() + 1, *(attempt_->proposal = change));
  } else if (election.may_propose()) {
    attempt_->proposal = change;
    request_votes();
    advance_election();
  }
}

bool Membership::stays(int rank) const {
  return !attempt_ || (attempt_->election.has_voted((*roster_)[rank].id()) &&
                       silence_of(rank) < options_.timeout);
}

// After a partition the folder would let either side win, so the smaller side waits before it asks.
bool Membership::should_wait(const wire::Change& change) {
  int ours = 0;
  int theirs = 0;
  bool has_worker = !std::ranges::all_of(change.come(), &wire::Hello::is_ps);
  for (int rank = 0; rank < roster_->size(); ++rank) {
    ours += stays(rank) ? 1 : 0;
    theirs += stays(rank) || peers_[rank].is_lost ? 0 : 1;
    has_worker = has_worker || (stays(rank) && rank < roster_->workers());
  }
  // Servers cannot continue alone, and a silent worker may hold the only copy of the state.
  if (!has_worker) return true;
  if (!roster_->whole().folder_decides() || ours > theirs) return false;
  const bool is_first_candidate = roster_->candidates()[0] == roster_->rank_of(self().id());
  const double delay = ours < theirs ? 0.8 : is_first_candidate ? 0 : 0.2;
  if (!attempt_->ready_since) attempt_->ready_since = now_;
  return now_ - *attempt_->ready_since < delay * options_.timeout;
}

wire::Change Membership::plan_change(bool as_if_paused) const {
  wire::Change change;
  const std::optional<int> expelled = most_blamed();
  std::vector<int> staying;
  std::vector<std::string> lost;
  bool is_paused = true;
  for (int rank = 0; rank < roster_->size(); ++rank) {
    const wire::Hello& member = (*roster_)[rank];
    if (stays(rank) && rank != expelled) {
      staying.push_back(rank);
      is_paused = is_paused && (member.is_ps() || as_if_paused || peers_[rank].status.is_paused());
      continue;
    }
    change.add_gone(member.id());
    lost.push_back(fmt::format("{} ({})", name_of(member),
                               rank == expelled       ? "others cannot reach it"
                               : peers_[rank].is_lost ? "its connection closed"
                                                      : "it is silent"));
  }

  // Members may leave only at a pause, because then all workers hold the same state.
  std::vector<std::string> left;
  const auto is_worker = [&](int rank) { return rank < roster_->workers(); };
  const auto wants_to_stay = [&](int rank) { return !peers_[rank].status.wants_out(); };
  const bool has_successor = std::any_of(staying.begin(), staying.end(), [&](int rank) {
    return is_worker(rank) && wants_to_stay(rank) && (*roster_)[rank].port() > 0;
  });
  std::set<std::pair<bool, int>> tasks;
  for (const int rank : staying) {
    const wire::Hello& member = (*roster_)[rank];
    tasks.emplace(member.is_ps(), member.index());
    if (!is_paused || !has_successor || wants_to_stay(rank)) continue;
    change.add_gone(member.id());
    left.push_back(name_of(member));
  }

  // If no worker is left, nobody can send the join config, so newcomers need not be ready.
  const bool takes_anyone = std::none_of(staying.begin(), staying.end(), is_worker);
  std::vector<std::string> joined;
  for (const auto& [task, joiner] : pending_joins_.oldest_per_task()) {
    if (tasks.contains(task) || !(joiner->is_ready || takes_anyone)) continue;
    *change.add_come() = joiner->hello;
    joined.push_back(name_of(joiner->hello));
  }

  std::vector<std::string> parts;
  if (!lost.empty()) parts.push_back("lost " + listed(lost));
  if (!left.empty()) parts.push_back(listed(left) + " left");
  if (!joined.empty()) parts.push_back(listed(joined) + " joined");
  const bool is_postponed =
      parts.empty() && is_paused && !std::ranges::all_of(staying, wants_to_stay);
  if (is_postponed) parts.emplace_back("no worker can leave until there is another to take over");
  change.set_reason(parts.empty() ? "a connection broke" : join(parts, "; "));
  change.set_cause(!lost.empty()                   ? "loss"
                   : !left.empty() || is_postponed ? "leave"
                   : !joined.empty()               ? "join"
                                                   : "reconnect");
  return change;
}

// When reconnecting has not helped, the member that is involved in most complaints is evicted.
std::optional<int> Membership::most_blamed() const {
  if (reconnects_ < kMaxReconnects || now_ - installed_at_ > 4 * options_.timeout)
    return std::nullopt;
  std::vector<int> complaints(roster_->size());
  for (int rank = 0; rank < roster_->size(); ++rank) {
    if (!stays(rank)) return std::nullopt;
    const int blamed = roster_->rank_of(peers_[rank].status.blames());
    if (blamed < 0) continue;
    ++complaints[rank];
    ++complaints[blamed];
  }
  if (roster_->workers() == 1) complaints[0] = 0;
  const auto most = std::max_element(complaints.rbegin(), complaints.rend());
  return *most > 0 ? std::optional(static_cast<int>(complaints.rend() - most - 1)) : std::nullopt;
}

void Membership::on_folder_decision(JobId job, Index number, FolderAnswer answer,
                                    const wire::Change& kept) {
  if (ending_ || !is_member_ || job != roster_->job() || number != roster_->number() + 1) return;
  has_offered_ = false;
  if (answer == FolderAnswer::decided) return announce(kept);
  if (attempt_) attempt_->proposal.reset();
  if (answer == FolderAnswer::failed) return;
  // The job has ended, or another job has taken its folder.
  ended_jobs_.insert(job);
  roster_ = nullptr;
  is_member_ = false;
  coordinator_ = 0;
  attempt_.reset();
  pending_joins_ = {};
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it may belong to what `install` resets.
void Membership::announce(wire::Change change) {
  const SharedRoster before = roster_;
  install(before->after(change), &change);
  Note news = note(Note::NEWS);
  *news.mutable_change() = change;
  send_to_members(*before, news);
  for (const wire::Hello& newcomer : change.come()) io_.send(newcomer, news);
}

}  // namespace trainerd::inline comm
