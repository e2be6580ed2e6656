#include "tests/simulator/history.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace trainerd::simulated {
namespace {

std::uint64_t mix(std::uint64_t a, std::uint64_t b) {
  a = (a ^ (b + 0x9E3779B97F4A7C15)) * 0xBF58476D1CE4E5B9;
  return a ^ (a >> 29);
}

std::uint64_t whole_gradient(const State& state, Index slices) {
  std::uint64_t sum = 0;
  for (Index slice = 0; slice < slices; ++slice) sum += state.gradient(slice);
  return sum;
}

}  // namespace

// The upper half also depends on the rounding, so it exposes a gradient from a forked history.
std::uint64_t State::gradient(Index slice) const {
  return mix(mix(checksum(), step), slice) >> 12 << 32 | mix(weights, slice) >> 44;
}

State State::after(std::uint64_t gradient, Index generation) const {
  return {step + 1, mix(weights, gradient & 0xFFFFFFFF), mix(rounding, generation)};
}

void History::installed(const SharedRoster& roster) {
  const auto [log, is_new] =
      generations_.try_emplace({roster->job(), roster->number()}, GenerationLog{roster});
  std::set<std::pair<bool, int>> slots;
  for (int slot = 0; is_new && slot < roster->size(); ++slot) {
    const wire::Hello& member = (*roster)[slot];
    if (slots.emplace(member.is_ps(), member.index()).second) continue;
    throw Violation(fmt::format("generation {} has {} twice", roster->number(), name_of(member)));
  }
  const auto is_same = [](const wire::Hello& a, const wire::Hello& b) { return a.id() == b.id(); };
  if (std::ranges::equal(*log->second.roster, *roster, is_same)) return;
  throw Violation(fmt::format("two histories: generation {} has two rosters", roster->number()));
}

void History::synced(const Roster& roster, const State& state, bool went_back) {
  GenerationLog& own = generations_.at({roster.job(), roster.number()});
  own.highest = std::max(own.highest, state.step);
  if (own.limit) return;
  Index& durable_step = durable_steps_[roster.job()];
  if (went_back) durable_step = 0;
  if (state.step < durable_step) {
    throw Violation(fmt::format("generation {} begins at step {}, but all had committed step {}",
                                roster.number(), state.step, durable_step));
  }
  // An older generation may still finish the step in flight. After a return to a checkpoint it may
  // finish one more for each server, since its workers notice a server's absence only on using it.
  for (auto& [key, log] : generations_) {
    if (key.first != roster.job() || key.second >= roster.number() || log.limit) continue;
    const Index servers = log.roster->size() - log.roster->workers();
    log.limit = went_back ? std::max(log.highest, durable_step) + 1 + servers : state.step + 1;
    if (went_back && log.highest < 0) log.limit = std::numeric_limits<Index>::max();
  }
}

void History::summed(const State& before, std::span<const std::int64_t> sum) const {
  for (Index slice = 0; slice < slices_; ++slice) {
    if (sum[slice] == 1) continue;
    throw Violation(
        fmt::format("step {} counts slice {} {} times", before.step + 1, slice, sum[slice]));
  }
  if (static_cast<std::uint64_t>(sum.back()) == whole_gradient(before, slices_)) return;
  throw Violation(fmt::format("step {} has a gradient of other weights", before.step + 1));
}

void History::committed(const Roster& roster, const State& state) {
  GenerationLog& log = generations_.at({roster.job(), roster.number()});
  if (log.limit && state.step > *log.limit) {
    throw Violation(fmt::format("two histories: generation {} commits step {} after its end",
                                roster.number(), state.step));
  }
  auto& [checksum, count] = log.commits.try_emplace(state.step, state.checksum(), 0).first->second;
  if (checksum != state.checksum()) {
    throw Violation(fmt::format("two histories: step {} has two results", state.step));
  }
  log.highest = std::max(log.highest, state.step);
  if (++count == roster.workers() && !log.limit) durable_steps_[roster.job()] = state.step;
}

void History::finished(const State& state) const {
  State alone;
  while (alone.step < state.step) alone = alone.after(whole_gradient(alone, slices_), 0);
  if (alone.weights != state.weights) throw Violation("the result is not an undisturbed run's");
}

}  // namespace trainerd::simulated
