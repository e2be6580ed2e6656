#include "daemon/worker/workload.h"

#include "daemon/worker/step_sum.h"

namespace trainerd {
namespace {

// Compiled kernels, thread stacks and the allocator's slack.
constexpr Index kOverheadBytes = Index{32} << 20;
// MPI's own copies of a bucket in fixed point.
constexpr Index kExchangeBytes = Index{64} << 20;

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

LoaderOptions Workload::loader_options() const {
  const Index training = data.training ? std::min(job.global_batch_size, data.training->size()) : 0;
  const Index validation = data.validation ? data.validation->size() : 0;
  const Shape input = model.input();
  return {.source = data.shape(),
          .target = {input.c, input.h, input.w},
          .most_samples = std::min(job.batch_size, std::max(training, validation)),
          .scale = job.zoo_entry->scaling.scale,
          .offset = job.zoo_entry->scaling.offset};
}

Index Workload::state_bytes() const {
  return Optimizer(model, backend, job.optimizer).state_size() * kFloatBytes;
}

Index Workload::memory_bytes(Index arena_bytes) const {
  const Index sum =
      data.training ? StepSum::memory_bytes(model, job.deterministic, own_slices()) : 0;
  return state_bytes() + sum + arena_bytes + loader_options().memory_bytes() + kOverheadBytes +
         (workers > 1 ? std::min(kExchangeBytes, 2 * sum) : 0);
}

}  // namespace trainerd
