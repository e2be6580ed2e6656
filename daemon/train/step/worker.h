// A Worker is one replica of the model, with its optimizer state and its input. Its step is in
// step.cpp, and depends only on the state and the position, not on who computes which slice.
#pragma once

#include "comm/collectives.h"
#include "daemon/report/prediction_table.h"
#include "daemon/report/sink.h"
#include "daemon/report/trace.h"
#include "daemon/train/step/balancer.h"
#include "daemon/train/step/stepper.h"
#include "models/optim/loss_scale.h"
#include "models/optim/stages.h"

namespace trainerd::train {

// All workers throw this if any could not read its samples. The state is unchanged.
class InputFailure : public SharedError {
 public:
  using SharedError::SharedError;
};

class Worker {
 public:
  virtual ~Worker() = default;

  // Only a Stepper calls this. All others call Stepper::step.
  StepOutcome step(const Position& at, Stepper& stepper);
  // This collective counts each validation sample once. It throws InputFailure.
  Evaluation validate();
  // This takes the logits as given, in place of a pass over the validation split.
  Evaluation validate_with(report::ScoredSamples scored);
  // This collective begins a new generation, and drops any step that was under way.
  void regroup();

  // Only a CPU's worker takes these. Its steps and validations then begin after the frozen layers.
  virtual void skip_frozen_layers(FrozenOutputs outputs);
  const FrozenOutputs* frozen_outputs() const { return input_.frozen_outputs(); }

  const Task& task() const { return *task_; }
  const Optimizer& optimizer() const { return optimizer_; }
  // Returns the model's tensors followed by the optimizer's state, in host memory.
  virtual std::span<const float> state() = 0;
  // Returns the tensors that the run validates and saves as its weights.
  std::span<const float> result() { return optimizer_.result_in(state()); }
  // Replaces the state with what `fill` writes in host memory.
  virtual void load(const std::function<void(std::span<float>)>& fill) = 0;
  // Returns the L2 term of the loss that is equivalent to the weight decay.
  virtual double decay_loss() = 0;

  // Returns what the link costs a step of whole gradients. It is empty until that was measured.
  const std::optional<report::LinkCost>& link_cost() const { return link_cost_; }

  // Steppers build their `agree` and `update` from the following functions.

  // Merges all workers' results. It is a collective, since it shares any input errors.
  StepResult combine(std::span<const StepResult> results, const InputErrors& own_errors);
  // Applies the optimizer to this replica, with the gradients of the last step.
  void update(const Position& at, double learning_rate);
  // Returns the hyperparameters of update number `count`, and advances the loss scale.
  Commit next_commit(Index count, double learning_rate, double single_sample_share);
  virtual std::span<const float> gradients_on_host() = 0;
  std::vector<Range> own_slices(Index samples) const { return share_.slices_of(samples); }
  // This collective follows a step in which any worker's reducer failed.
  virtual void rebuild_reducer() { throw std::logic_error("only a GPU's reducer can recover"); }

  std::optional<LossScale> loss_scale;  // Only fp16 has one.
  BadRecords bad_records;               // All workers hold the same set.
  config::ValidationHistory validation_history;
  std::vector<double> thresholds;         // The last validation of a multi-label run chose these.
  report::ScoredSamples last_validation;  // It is empty where a validation needs no logits.
  std::optional<PowerSgd> power_sgd;
  report::Trace trace;

 protected:
  struct StepResources {
    Reducer& reducer;
    ErrorFlag* not_finite;  // It is also set when a gradient is too large for fixed point.
    std::span<const float> sample_weights;
  };
  struct SliceOutputs {
    std::span<const Target> targets;
    std::span<const float> losses;
    std::span<const std::int32_t> label_ranks;
  };

  Worker(const Workload& workload, Plans&& plans, Exchange& exchange, DeviceDecoder decoder = {});

  // Each device provides these hooks. The first two wait until the device has done `work`.
  virtual StepResult run_on_device(const Position& at,
                                   const std::function<void(const StepResources&)>& work) = 0;
  virtual SliceOutputs run_validation_slice(std::span<const Range> slices, std::size_t index,
                                            const std::function<void()>& work) = 0;
  // `first` is the number of samples that this worker had earlier in the step.
  virtual void load_slice(Program& program, Index first) = 0;
  virtual void forward(Program& program, SliceContext context, Index first) = 0;
  virtual void apply(const Commit& commit) = 0;
  // This collective connects the reducer to a new generation.
  virtual void reconnect() = 0;
  // Prepares for a new share of each step, which has up to `slices` slices.
  virtual void resize_buffers(Index /*slices*/) {}

  // This collective times the network. `wait` waits until the device has finished an all-reduce.
  void fit_buckets_to_network(Reducer& reducer, const std::function<void()>& wait);
  // Each sample's loss is weighted so that the gradients add up to the scaled mean.
  float sample_weight(const Position& at) const;
  // This tells the loss where the task's table of targets is.
  SliceContext with_target_rows(SliceContext context) const;

  Workload workload_;
  const config::RunConfig& config_;
  Exchange& exchange_;
  Optimizer optimizer_;
  Pages state_;  // This and the next two are in the device's memory.
  Pages arena_;
  GradientReducer gradients_;
  std::map<std::pair<Mode, Index>, Program> programs_;
  SliceBalancer balancer_;
  SliceShare share_;
  InputPipeline input_;
  InputErrors input_errors_;

 private:
  void bind_programs(Plans&& plans);
  Program& program_for(Mode mode, Range slice) { return programs_.at({mode, slice.size()}); }
  // Returns false if the loss scale cannot be the reason that the gradients are not finite.
  bool lower_loss_scale(const StepResult& result);
  void choose_compression(const Position& at);
  void share_input_errors(const InputErrors& own);
  void rebalance(std::span<const StepResult> results);
  void adopt_share();

  std::unique_ptr<const Task> task_;
  std::optional<Pages> target_rows_;  // They are in the device's memory.
  std::optional<UpdateStages> stages_;
  std::optional<report::LinkCost> link_cost_;
};

}  // namespace trainerd::train
