// This file has the part of the protocol by which a process joins a job, and worker 0 creates one.

#include <algorithm>

#include "base/text.h"
#include "comm/membership/membership.h"

namespace trainerd::inline comm {

wire::Note Membership::join_request() {
  Note request = note(Note::KNOCK);
  *request.mutable_caller() = self();
  request.set_probed_job(now_ >= backoff_until_ ? probed_ : 0);
  const bool has_join_config = self().is_ps() || (roster_ && ready_for_ == roster_->job());
  request.set_is_ready(has_join_config && !status_.wants_out());
  // A restarted process can confirm that its predecessor died, which breaks a tied election.
  if (roster_) check_for_deaths();
  request.mutable_status()->set_knows_of_death(status_.knows_of_death());
  return request;
}

void Membership::send_join_requests() {
  // Early retries are quick, so that processes which start together meet without delay.
  next_heartbeat_ = now_ + std::min(now_ / 4, heartbeat_seconds());
  const Note request = join_request();
  const auto send_to_addresses = [&](const std::string& addresses) {
    wire::Hello peer;
    peer.set_addresses(addresses);
    io_.send(peer, request);
  };
  if (coordinator_ != 0) io_.send((*roster_)[roster_->rank_of(coordinator_)], request);
  const bool is_first_worker = !self().is_ps() && self().index() == 0;
  if (!knows_live_job() && !is_first_worker && !options_.peer_addresses.empty())
    send_to_addresses(options_.peer_addresses[0]);

  // Peers are tried in turn, because any may be the last survivor or the only one with a join
  // config.
  const Index members = roster_ ? roster_->size() : 0;
  const Index addresses =
      knows_live_job() ? 0 : std::max<Index>(std::ssize(options_.peer_addresses) - 1, 0);
  if (members + addresses > 0) {
    const Index turn = turn_++ % (members + addresses);
    turn < members ? io_.send((*roster_)[static_cast<int>(turn)], request)
                   : send_to_addresses(options_.peer_addresses[turn - members + 1]);
  }
  if (!may_create_job()) return;
  if (options_.workers + options_.ps_count == 1) probe(new_job_, true);
  create_job_if_complete();
}

void Membership::probe(JobId job, bool creates_job) {
  if (std::exchange(probing_, job) != job) io_.probe_folder(job, creates_job);
}

void Membership::on_folder_probed(JobId job, bool is_there, bool lacks_links) {
  if (ending_ || is_member_ || job != probing_) return;
  probed_ = job;
  options_.self.set_sees_folder(is_there);
  options_.self.set_lacks_links(lacks_links);
  if (job == new_job_) {
    Note wait = note(Note::WAIT);
    wait.set_job(new_job_);
    for (const ProcessId id : std::exchange(early_joiners_, {})) io_.send(hello_with_id(id), wait);
  }
  send_join_requests();
}

void Membership::on_join_request(const Note& request) {
  if (!is_member_) return may_create_job() ? answer_as_creator(request) : void();
  send_news(request);
  const bool is_current =
      request.job() == roster_->job() && request.generation() == roster_->number();
  if (is_current && request.status().knows_of_death()) status_.set_knows_of_death(true);
  if (roster_->has(request.sender())) return;
  const PendingJoins::Joiner* joiner = pending_joins_.record(request, roster_->job(), now_);
  if (joiner == nullptr || !coordinates() || attempt_) return;
  for (const wire::Hello& member : *roster_) {
    const bool is_there = member.id() == self().id() ||
                          peer(member.id()).last_heard > joiner->first_seen + options_.timeout;
    if (is_same_task(member, joiner->hello) && is_there &&
        now_ > joiner->first_seen + options_.timeout) {
      return refuse(*joiner);
    }
  }
}

void Membership::answer_as_creator(const Note& request) {
  probe(new_job_, true);
  if (probed_ != new_job_) {
    early_joiners_.insert(request.sender());
    return;
  }
  Note wait = note(Note::WAIT);
  wait.set_job(new_job_);
  reply(request, wait);
  const PendingJoins::Joiner* joiner = pending_joins_.record(request, new_job_, now_);
  if (joiner == nullptr) return;
  if (is_same_task(joiner->hello, self()) ||
      pending_joins_.has_earlier_claim(*joiner, joiner->first_seen + options_.timeout)) {
    return refuse(*joiner);
  }
  if (std::ssize(pending_joins_.all()) + 1 >= options_.workers + options_.ps_count)
    create_job_if_complete();
}

void Membership::refuse(const PendingJoins::Joiner& joiner) {
  Note refusal = note(Note::REFUSAL);
  refusal.set_refusal(
      fmt::format("the job has no free place for {}. Check --task_index", name_of(joiner.hello)));
  io_.warn("refusing a peer: " + refusal.refusal());
  io_.send(joiner.hello, refusal);
  pending_joins_.forget(joiner.hello.id());
}

void Membership::create_job_if_complete() {
  if (probed_ != new_job_) return;
  wire::Generation first;
  *first.add_members() = self();
  for (const auto& [task, joiner] : pending_joins_.oldest_per_task()) {
    const wire::Hello& hello = joiner->hello;
    const int tasks = hello.is_ps() ? options_.ps_count : options_.workers;
    if (hello.index() >= 0 && hello.index() < tasks) *first.add_members() = hello;
  }
  if (first.members_size() < options_.workers + options_.ps_count) return;
  first.set_job(new_job_++);
  first.set_number(1);
  first.set_first_workers(options_.workers);
  const auto can_use_folder = [](const wire::Hello& one) {
    return one.is_ps() || (one.sees_folder() && !one.lacks_links());
  };
  first.set_folder_decides(std::ranges::all_of(first.members(), can_use_folder));
  join_config_.clear();
  install(std::make_shared<Roster>(first));
  Note news = note(Note::NEWS);
  *news.mutable_whole() = roster_->whole();
  send_to_members(*roster_, news);
}

std::string Membership::waiting_for() const {
  constexpr std::size_t kMaxNamed = 8;
  if (is_member_) return "enough of the job's other processes";
  if (knows_live_job()) return "the job to admit this process";
  if (roster_) return "any of the job's other processes";
  if (!may_create_job()) return probing_ != 0 ? "the others to reach worker 0" : "worker 0";
  const auto present = pending_joins_.oldest_per_task();
  std::vector<std::string> names;
  for (int i = -options_.ps_count; i < options_.workers && names.size() < kMaxNamed; ++i) {
    const std::pair task(i < 0, i < 0 ? i + options_.ps_count : i);
    if (i == 0 || present.contains(task)) continue;  // This process is worker 0.
    names.push_back(fmt::format("{} {}", task.first ? "ps" : "worker", task.second));
  }
  return join(names, ", ");
}

}  // namespace trainerd::inline comm
