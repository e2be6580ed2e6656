#include "daemon/worker/worker.h"

#include <cmath>

#include "comm/agree.h"

namespace trainerd {

Worker::Worker(const Workload& workload, Plans&& plans, Exchange& exchange)
    : workload_(workload),
      job_(workload.job),
      exchange_(exchange),
      optimizer_(workload.model, workload.backend, job_.optimizer),
      state_(workload.state_bytes()),
      arena_(arena_bytes(plans)),
      sum_(workload.model, workload.backend, exchange, {job_.deterministic, job_.overlap_exchange}),
      loader_(workload.loader_options()) {
  const ProgramMemory memory{arena_.as<std::byte>(), state(), sum_.values()};
  for (auto& [size, plan] : plans) {
    programs_.try_emplace(size, workload.model, workload.backend, std::move(plan), memory);
  }
}

Outcome Worker::compute(const Position& at, const std::function<bool()>& wants_stop) {
  Outcome own;
  try {
    own.score = compute_slices(at);
    own.is_finite = sum_.finish();
  } catch (...) {
    exchange_.abort();  // It may still hold buckets, whose memory is about to go.
    throw;
  }
  own.stop_requested = wants_stop();

  Outcome all;
  for (const Outcome& other : gather(exchange_, own)) {
    all.score += other.score;
    all.is_finite &= other.is_finite;
    all.stop_requested |= other.stop_requested;
  }
  all.is_finite &= std::isfinite(all.score.loss) && workload_.backend.all_finite(sum_.values());
  return all;
}

Score Worker::compute_slices(const Position& at) {
  const Dataset& data = *workload_.data.training;
  const Range batch = workload_.epochs().batch_at(at);
  const float sample_weight = 1 / static_cast<float>(batch.size());
  const std::vector<Range> slices = own_slices(batch.size());

  Score score;
  sum_.begin(ceil_div(batch.size(), job_.batch_size), std::ssize(slices));
  for (const Range slice : slices) {
    const Loader::Slice samples = loader_.load(data, slice.size(), [&](Index n) {
      return shuffled(batch.begin + slice.begin + n, data.size(), job_.seed, at.epoch);
    });
    const float share = static_cast<float>(slice.size()) * sample_weight;
    Program& program = programs_.at({Mode::training, slice.size()});
    score +=
        program.forward(samples.images, {job_.seed, at.step, slice.begin, share, samples.labels});
    program.backward(sample_weight, [&](Index offset) { sum_.complete_from(offset); });
    sum_.end_slice();
  }
  return score;
}

void Worker::commit(const Position& at, double rate) {
  const Index samples = workload_.epochs().batch_at(at).size();
  const Index lone = job_.batch_size == 1 ? samples : Index{samples % job_.batch_size == 1};
  optimizer_.update_weights(state(), sum_.values(), at.step, rate);
  optimizer_.update_statistics(state(), sum_.values(), at.step,
                               static_cast<double>(lone) / static_cast<double>(samples));
}

Score Worker::validate() {
  const Dataset& data = *workload_.data.validation;
  Score own;
  for (const Range slice : own_slices(data.size())) {
    const Loader::Slice samples =
        loader_.load(data, slice.size(), [&](Index n) { return slice.begin + n; });
    own += programs_.at({Mode::inference, slice.size()})
               .forward(samples.images, {.labels = samples.labels});
  }
  Score all;
  for (const Score& other : gather(exchange_, own)) all += other;
  return all;
}

std::vector<Range> Worker::own_slices(Index samples) const {
  std::vector<Range> slices;
  for (Index i = exchange_.rank(); i * job_.batch_size < samples; i += exchange_.size()) {
    slices.push_back(piece(i, job_.batch_size, samples));
  }
  return slices;
}

}  // namespace trainerd
