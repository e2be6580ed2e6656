#include "daemon/train/step/workload.h"

namespace trainerd::train {

Index arena_bytes(const Plans& plans) {
  Index most = 0;
  for (const auto& [key, plan] : plans) most = std::max(most, plan.arena_bytes);
  return most;
}

std::unique_ptr<const Task> Workload::make_task() const {
  TaskInfo info = data.classes.task;
  // Each validation of a training run chooses the thresholds anew, and --eval tests the saved ones.
  if (!config.eval_only) info.thresholds.clear();
  return Task::make({info, data.classes.names, data.targets});
}

Plans Workload::make_plans(const Position& start) const {
  Plans plans;
  const auto plan_for = [&](Mode mode, Index batch) {
    for (const Index size : {std::min(batch, config.batch_size), batch % config.batch_size}) {
      if (size == 0 || plans.contains({mode, size})) continue;
      plans.emplace(std::pair(mode, size), make_plan(model, backend, size, mode));
    }
  };
  if (data.training) {
    plan_for(Mode::training, samples());
    plan_for(Mode::training, data.training->size() % config.global_batch_size);
    // The current epoch has another last batch if the batch size changed within it.
    plan_for(Mode::training, (data.training->size() - start.offset) % config.global_batch_size);
  }
  if (data.validation) plan_for(Mode::inference, data.validation->size());
  return plans;
}

InputTransform::Options Workload::input_options() const {
  const Index validation = data.validation ? data.validation->size() : 0;
  const Shape input = model.input();
  return {.source = loaded_shape,
          .target = {input.c, input.h, input.w},
          .max_samples = std::min(config.batch_size, std::max(samples(), validation)),
          .scaling = config.model_spec.scaling};
}

GradientReducer::Options Workload::gradient_options() const {
  const Index rows = config.exchanges_factors && config.sums_over_workers ? samples() : 0;
  return {.fixed_point = config.deterministic && data.training,
          .overlap = config.overlap_exchange,
          .max_own_slices = own_slices(),
          .travels_as_bf16 = config.wire_is_bf16,
          .factors = {.batch_size = rows,
                      .own_samples = config.deterministic ? std::min(config.batch_size, rows)
                                                          : ceil_div(rows, workers),
                      .weight_bytes = config.wire_is_bf16 ? 2 : kFloatBytes},
          .flops = device.factor_flops,
          .keeps_factors = device.updates_from_factors && !config.optimizer.has_stages() &&
                           config.optimizer.powersgd_rank == 0,
          .backward_flops = device.backward_flops,
          .slice_samples = config.batch_size};
}

Index Workload::state_bytes() const {
  return Optimizer(model, config.optimizer).state_size() * kFloatBytes;
}

Index Workload::common_host_bytes() const {
  constexpr Index kMaxMpiBytes = Index{64} << 20;  // MPI makes its own copies of a bucket.
  const Index mpi = workers > 1 && data.training ? std::min(kMaxMpiBytes, 2 * gradient_bytes()) : 0;
  // A validation reads ahead beside the training, a quarter as far.
  const Index read_ahead = data.is_in_memory ? 0 : config.input.read_ahead_bytes / 4 * 5;
  // This covers compiled kernels, thread stacks and the allocator's slack.
  const Index overhead = (4 + std::min<Index>(std::ssize(model.nodes), 28)) << 20;
  // The chief sums the residuals for one checkpoint while it may still write the last one's.
  const Index residuals = config.optimizer.powersgd_rank > 0 && config.train_dir
                              ? 2 * model.learned_size * kFloatBytes
                              : 0;
  return state_bytes() + target_bytes() + read_ahead + mpi + residuals + overhead;
}

}  // namespace trainerd::train
