// This file has the training step and the update that ends it. The CPU and
// the GPU share both. They differ only in the hooks in cpu/worker.cpp and gpu/worker.cpp.

#include "daemon/train/step/worker.h"

namespace trainerd::train {

StepOutcome Worker::step(const Position& at, Stepper& stepper) {
  exchange_.activity.set("computing a step");
  const Index samples = workload_.samples_at(at);
  const std::vector<Range> slices = own_slices(samples);
  choose_compression(at);

  // A CPU runs this function at once. A GPU captures it in a CUDA graph, and replays that.
  StepResult own = run_on_device(at, [&](const StepResources& device) {
    gradients_.begin_step(samples, ceil_div(samples, config_.batch_size), std::ssize(slices),
                          device.reducer, device.not_finite);
    Index first = 0;
    for (const Range slice : slices) {
      Program& program = program_for(Mode::training, slice);
      load_slice(program, first);
      forward(program, SliceContext::within(samples, slice, config_.seed, at.step), first);
      // In the last slice, each bucket's all-reduce starts as soon as its gradients are ready.
      program.backward(
          device.sample_weights,
          {[&](Index offset) { gradients_.reduce_ready_buckets(offset); },
           [&] { return gradients_.awaited_offset(); },
           [&](const Node& layer) { return gradients_.factor_rows(layer, slice.begin); }});
      gradients_.end_slice();
      first += slice.size();
    }
    gradients_.finish_all_reduce();
  });

  // The state has not changed so far, so a step that fails can be dropped or done again.
  own.has_input_errors = !input_errors_.is_empty();
  const StepResult agreed = stepper.agree(at, own, std::exchange(input_errors_, {}));
  if (agreed.reducer_failed) return {agreed};
  if (!agreed.is_finite) return {agreed, lower_loss_scale(agreed)};
  stepper.update(at);
  return {agreed};
}

void Worker::update(const Position& at, double learning_rate) {
  const Index samples = workload_.samples_at(at);
  const Index single = config_.batch_size == 1 ? samples : Index{samples % config_.batch_size == 1};
  const Commit commit = next_commit(at.step, learning_rate,
                                    static_cast<double>(single) / static_cast<double>(samples));
  if (PowerSgd* compressor = gradients_.compressor()) compressor->commit();
  apply(stages_ ? stages_->before(commit) : commit);
  if (stages_) stages_->after(at.step);
  trace.mark("update", "update");
}

}  // namespace trainerd::train
