#include "tests/simulator/trainer.h"

namespace trainerd::simulated {
namespace {

constexpr Index kStepsPerCheckpoint = 4;

template <class T>
std::span<std::byte> bytes_in(std::vector<T>& values) {
  return std::as_writable_bytes(std::span(values));
}

}  // namespace

void Trainer::advance() {
  while (!is_working_) {
    const SharedRoster& generation = participant_->generation();
    if (!generation) return get_ready();
    if (generation != roster_) {
      enter();
      continue;
    }
    const PsClient& client = *participant_->client_in(roster_);
    if (!next_ || (roster_->size() > 1 && client.finished() < ticket_)) return;
    std::exchange(next_, nullptr)();
  }
}

void Trainer::get_ready() {
  Membership& membership = participant_->membership;
  if (!membership.roster() || membership.join_config().empty()) return;
  const JobId job = membership.roster()->job();
  if (std::exchange(ready_for_, job) == job) return;
  is_working_ = true;
  cluster_.network.after(cluster_.network.random.between(0, 2), &process_, [=, this, &membership] {
    is_working_ = false;
    membership.set_join_config(job, "settings");
  });
}

void Trainer::enter() {
  roster_ = participant_->generation();
  rank_ = roster_->rank_of(participant_->membership.self().id());
  ticket_ = 0;
  const std::pair since(roster_->job(), (*roster_)[rank_].since());
  if (std::exchange(member_since_, since) != since) has_state_ = false;
  participant_->membership.set_join_config(ready_for_ = roster_->job(), "settings");

  Folder& folder = cluster_.folder;
  const std::pair writer(roster_->job(), roster_->number());
  if (rank_ == 0 && folder.marks.contains(writer.first) &&
      (folder.writer.first != writer.first || folder.writer < writer)) {
    folder.writer = writer;
    folder.marks = {writer.first};
  }
  versions_.assign(roster_->workers(),
                   has_state_ ? ReplicaVersion{state_.step, state_.checksum()} : ReplicaVersion());
  run(AllGather{bytes_in(versions_)}, [this] { sync_states(); });
}

void Trainer::sync_states() {
  const StateSyncPlan plan = plan_state_sync(versions_);
  if (!plan.corrupt.empty()) throw Violation("two histories: workers at one step differ");
  const bool goes_back = plan.source < 0;
  const auto begin = [=, this] {
    has_state_ = true;
    cluster_.history.synced(*roster_, state_, goes_back);
    take_step();
  };
  if (!goes_back && !plan.needs_copy) return begin();
  if (goes_back && rank_ == 0) state_ = cluster_.folder.checkpoint;
  has_state_ = has_state_ && state_.step == versions_[std::max(plan.source, 0)].step;
  run(Broadcast{std::as_writable_bytes(std::span(&state_, 1)), std::max(plan.source, 0)}, begin);
}

void Trainer::take_step() {
  const JobShape& shape = cluster_.shape;
  if (state_.step >= shape.steps) {
    cluster_.history.finished(state_);
    cluster_.is_finished |= rank_ == 0;
    return;
  }
  sum_.assign(shape.slices + 1, 0);
  std::uint64_t gradient = 0;
  for (Index slice = rank_; slice < shape.slices; slice += roster_->workers()) {
    sum_[slice] = 1;
    gradient += state_.gradient(slice);
  }
  sum_.back() = static_cast<std::int64_t>(gradient);
  work(shape.step_seconds * cluster_.network.random.between(0.9, 1.1), [this] {
    run(AllReduce{std::span(sum_)}, [this] {
      cluster_.history.summed(state_, sum_);
      pauses_.assign(roster_->workers(), participant_->membership.wants_pause() ? 1 : 0);
      run(AllGather{bytes_in(pauses_)}, [this] { commit(); });
    });
  });
}

void Trainer::commit() {
  state_ = state_.after(sum_.back(), roster_->number());
  cluster_.history.committed(*roster_, state_);
  if (cluster_.on_commit) cluster_.on_commit(*roster_);
  Folder& folder = cluster_.folder;
  const bool is_writer = folder.writer == std::pair(roster_->job(), roster_->number());
  if (rank_ == 0 && is_writer && state_.step % kStepsPerCheckpoint == 0) folder.checkpoint = state_;
  if (std::ranges::count(pauses_, 1) > 0) return participant_->membership.pause();
  take_step();
}

// Like a real worker, the trainer notices a new generation only after its computing is done.
void Trainer::work(double seconds, Next next) {
  is_working_ = true;
  next_ = std::move(next);
  cluster_.network.after(seconds, &process_, [this] { is_working_ = false; });
}

void Trainer::run(const Collective& collective, Next next) {
  next_ = std::move(next);
  if (roster_->size() == 1) return;
  participant_->client_in(roster_)->start(collective);
  ++ticket_;
}

}  // namespace trainerd::simulated
