#include "daemon/worker/workload.h"

#include "daemon/worker/feed.h"

namespace trainerd {
namespace {

// Compiled kernels, thread stacks and the allocator's slack.
Index overhead_bytes(const Model& model) {
  return (4 + std::min<Index>(std::ssize(model.nodes), 28)) << 20;
}

// MPI's own copies of a bucket in fixed point.
constexpr Index kExchangeBytes = Index{64} << 20;
// The code of the kernels, which a GPU loads as they first run, and the recorded steps.
constexpr Index kGpuOverheadBytes = Index{512} << 20;
// Of our kernel that multiplies factors.
constexpr double kNominalGpuFlops = 5e12;

}  // namespace

Index arena_bytes(const Plans& plans) {
  Index most = 0;
  for (const auto& [size, plan] : plans) most = std::max(most, plan.arena_bytes);
  return most;
}

Index Workload::slices() const {
  if (!data.training) return 0;
  return ceil_div(std::min(job.global_batch_size, data.training->size()), job.batch_size);
}

Plans Workload::make_plans(const Position& start) const {
  Plans plans;
  const auto plan_for = [&](Mode mode, Index batch) {
    for (const Index samples : {std::min(batch, job.batch_size), batch % job.batch_size}) {
      if (samples == 0 || plans.contains({mode, samples})) continue;
      plans.emplace(std::pair(mode, samples), make_plan(model, backend, samples, mode));
    }
  };
  if (data.training) {
    const Epochs cut = epochs();
    plan_for(Mode::training, std::min(cut.batch_size, cut.samples));
    plan_for(Mode::training, cut.samples % cut.batch_size);
    // Differs from that only when the batch size changed within this epoch.
    plan_for(Mode::training, (cut.samples - start.offset) % cut.batch_size);
  }
  if (data.validation) plan_for(Mode::inference, data.validation->size());
  return plans;
}

Planes::Options Workload::input_options() const {
  const Index training = data.training ? std::min(job.global_batch_size, data.training->size()) : 0;
  const Index validation = data.validation ? data.validation->size() : 0;
  const Shape input = model.input();
  return {.source = loaded_shape,
          .target = {input.c, input.h, input.w},
          .most_samples = std::min(job.batch_size, std::max(training, validation)),
          .scaling = job.design.scaling};
}

StepSum::Options Workload::sum_options() const {
  const bool has_factors = job.exchanges_factors && job.sums_over_workers && data.training;
  const Index samples = has_factors ? std::min(job.global_batch_size, data.training->size()) : 0;
  return {.fixed_point = job.deterministic && data.training,
          .overlap = job.overlap_exchange,
          .most_own_slices = own_slices(),
          .travels_as_bf16 = job.wire_is_bf16,
          .factors = {.batch_size = samples,
                      .own_samples = job.deterministic ? std::min(job.batch_size, samples)
                                                       : ceil_div(samples, workers),
                      .weight_bytes = job.wire_is_bf16 ? 2 : kFloatBytes},
          .flops = is_on_gpu ? kNominalGpuFlops : kNominalFlopsPerCore,
          .keeps_factors = !is_on_gpu && !job.optimizer.has_stages()};
}

Index Workload::most_own_samples() const {
  return std::max<Index>(own_slices(), 1) * input_options().most_samples;
}

Index Workload::state_bytes() const {
  return Optimizer(model, job.optimizer).state_size() * kFloatBytes;
}

Index Workload::memory_bytes(Index arena_bytes) const {
  if (!is_on_gpu) return host_bytes(arena_bytes);
  return state_bytes() + StepSum::memory_bytes(model, sum_options()) + arena_bytes +
         Feed::device_bytes(loaded_shape, most_own_samples()) + kGpuOverheadBytes +
         (job.input.decodes_on_gpu ? JpegDecoder::kDeviceBytes : 0);
}

Index Workload::host_bytes(Index arena_bytes) const {
  // Pages that are never touched cost nothing.
  const Index sum = data.training ? StepSum::memory_bytes(model, sum_options()) : 0;
  const Index exchange = workers > 1 ? std::min(kExchangeBytes, 2 * sum) : 0;
  const Index work = is_on_gpu ? Feed::device_bytes(loaded_shape, most_own_samples())
                               : arena_bytes + input_options().memory_bytes();
  // A validation reads beside the training, with a quarter as much.
  const Index read_ahead = data.is_held ? 0 : job.input.read_ahead_bytes / 4 * 5;
  const bool has_sum = !is_on_gpu || workers > 1;
  return state_bytes() + (has_sum ? sum : 0) + work + read_ahead + exchange + overhead_bytes(model);
}

}  // namespace trainerd
