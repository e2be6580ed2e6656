#include "daemon/worker/worker.h"

#include <cmath>

#include "comm/agree.h"

namespace trainerd {

Worker::Worker(const Workload& workload, Exchange& exchange)
    : workload_(workload),
      job_(workload.job),
      exchange_(exchange),
      optimizer_(workload.model, job_.optimizer) {}

void Worker::bind(Plans&& plans, const ProgramMemory& memory) {
  for (auto& [size, plan] : plans) {
    programs_.try_emplace(size, workload_.model, workload_.backend, std::move(plan), memory);
  }
}

Outcome Worker::compute(const Position& at, const std::function<bool()>& wants_stop) {
  for (;; restore_link()) {
    Outcome own = sum_step(at);
    own.stop_requested = wants_stop();

    Outcome all;
    for (const Outcome& other : gather(exchange_, own)) {
      all.score += other.score;
      all.is_finite &= other.is_finite;
      all.stop_requested |= other.stop_requested;
      all.lost_link |= other.lost_link;
    }
    all.is_finite &= std::isfinite(all.score.loss);
    if (!all.lost_link) return all;
  }
}

void Worker::commit(const Position& at, double rate) {
  const Index samples = workload_.epochs().batch_at(at).size();
  const Index lone = job_.batch_size == 1 ? samples : Index{samples % job_.batch_size == 1};
  Commit commit =
      optimizer_.commit_at(at.step, rate, static_cast<double>(lone) / static_cast<double>(samples));
  if (loss_scale) {
    commit.gradient_factor = 1 / loss_scale->factor();
    loss_scale = loss_scale->after_calm_step();
  }
  apply(commit);
}

bool Worker::skip(const Outcome& outcome) {
  if (!loss_scale || !loss_scale->can_shrink() || !std::isfinite(outcome.score.loss)) return false;
  loss_scale = loss_scale->after_overflow();
  return true;
}

Score Worker::validate() {
  Score all;
  for (const Score& other : gather(exchange_, validate_own_slices())) all += other;
  return all;
}

std::vector<Range> Worker::own_slices(Index samples) const {
  std::vector<Range> slices;
  for (Index i = exchange_.rank(); i * job_.batch_size < samples; i += exchange_.size()) {
    slices.push_back(piece(i, job_.batch_size, samples));
  }
  return slices;
}

Index Worker::sample_at(const Position& at, Index place) const {
  return shuffled(at.offset + place, workload_.data.training->size(), job_.seed, at.epoch);
}

float Worker::sample_weight(Index batch_size) const {
  return (loss_scale ? loss_scale->factor() : 1) / static_cast<float>(batch_size);
}

}  // namespace trainerd
