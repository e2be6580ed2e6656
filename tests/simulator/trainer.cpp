#include "tests/simulator/trainer.h"

namespace trainerd::simulated {
namespace {

constexpr Index kStepsPerCheckpoint = 4;

template <class T>
std::span<std::byte> bytes_in(std::vector<T>& values) {
  return std::as_writable_bytes(std::span(values));
}

}  // namespace

void Trainer::go_on() {
  while (!is_working_) {
    const SharedRoster& generation = participant_->generation();
    if (!generation) return get_ready();
    if (generation != roster_) {
      enter();
      continue;
    }
    const Client& client = *participant_->client_in(roster_);
    if (!next_ || (roster_->size() > 1 && client.finished() < ticket_)) return;
    std::exchange(next_, nullptr)();
  }
}

void Trainer::get_ready() {
  Membership& membership = participant_->membership;
  if (!membership.roster() || membership.briefing().empty()) return;
  const JobId job = membership.roster()->job();
  if (std::exchange(ready_for_, job) == job) return;
  is_working_ = true;
  cluster_.wires.after(cluster_.wires.chance.between(0, 2), &process_, [=, this, &membership] {
    is_working_ = false;
    membership.set_briefing(job, "settings");
  });
}

void Trainer::enter() {
  roster_ = participant_->generation();
  rank_ = roster_->place_of(participant_->membership.self().id());
  ticket_ = 0;
  const std::pair since(roster_->job(), (*roster_)[rank_].since());
  if (std::exchange(member_since_, since) != since) has_state_ = false;
  participant_->membership.set_briefing(ready_for_ = roster_->job(), "settings");

  Folder& folder = cluster_.folder;
  const std::pair writer(roster_->job(), roster_->number());
  if (rank_ == 0 && folder.marks.contains(writer.first) &&
      (folder.writer.first != writer.first || folder.writer < writer)) {
    folder.writer = writer;
    folder.marks = {writer.first};
  }
  standings_.assign(roster_->workers(),
                    has_state_ ? Standing{state_.step, state_.checksum()} : Standing());
  run(AllGather{bytes_in(standings_)}, [this] { settle_states(); });
}

void Trainer::settle_states() {
  const Settlement settlement = settle(standings_);
  if (!settlement.corrupt.empty()) throw Violation("two histories: workers at one step differ");
  const bool goes_back = settlement.source < 0;
  const auto begin = [=, this] {
    has_state_ = true;
    cluster_.history.settled(*roster_, state_, goes_back);
    take_step();
  };
  if (!goes_back && !settlement.needs_copy) return begin();
  if (goes_back && rank_ == 0) state_ = cluster_.folder.checkpoint;
  has_state_ = has_state_ && state_.step == standings_[std::max(settlement.source, 0)].step;
  run(Broadcast{std::as_writable_bytes(std::span(&state_, 1)), std::max(settlement.source, 0)},
      begin);
}

void Trainer::take_step() {
  const Shape& shape = cluster_.shape;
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
  work(shape.step_seconds * cluster_.wires.chance.between(0.9, 1.1), [this] {
    run(Sum{std::span(sum_)}, [this] {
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

// It sees nothing of a new generation until the work is done.
void Trainer::work(double seconds, Next next) {
  is_working_ = true;
  next_ = std::move(next);
  cluster_.wires.after(seconds, &process_, [this] { is_working_ = false; });
}

void Trainer::run(const Collective& collective, Next next) {
  next_ = std::move(next);
  if (roster_->size() == 1) return;
  participant_->client_in(roster_)->start(collective);
  ++ticket_;
}

}  // namespace trainerd::simulated
