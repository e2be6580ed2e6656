// The Optimizer lays out the state of a run and computes each step's hyperparameters. apply_update
// then changes that state in host memory, for CPU workers and parameter servers alike.
#pragma once

#include "kernels/device.h"
#include "kernels/host_backend.h"
#include "models/graph/model.h"
#include "models/optim/low_rank_layout.h"

namespace trainerd::inline models {

struct OptimizerOptions {
  UpdateRule rule = UpdateRule::sgd;
  double weight_decay = 0;
  double momentum = 0;  // Adam calls this beta 1.
  double decay = 0;     // Adam calls this beta 2.
  double epsilon = 0;

  // UpdateStages (stages.h) applies these options. A value of 0 turns one off.
  bool decouples_decay = false;  // This makes Adam AdamW.
  double trust = 0;              // This is the trust coefficient of LARS.
  double clip_value = 0;
  double clip_norm = 0;
  double average_decay = 0;

  bool decays_vectors = true;
  // Each group of layers (layer_groups.h) has this fraction of the next group's learning rate.
  double layer_decay = 1;

  // With a rank above 0, gradients travel as PowerSGD's factors from step `powersgd_start` on.
  Index powersgd_rank = 0;
  Index powersgd_start = 0;

  bool decays(const Parameter& tensor) const {
    return tensor.role == Parameter::Role::weight && (decays_vectors || tensor.dims.size() > 1);
  }
  bool has_stages() const {
    return decouples_decay || trust + clip_value + clip_norm + average_decay > 0;
  }
  // Only plain weight decay is equivalent to an L2 term in the loss.
  bool has_l2_term() const { return weight_decay != 0 && !decouples_decay && trust == 0; }
};

// A slot is an array of optimizer state, such as the momentum, with a value for each parameter.
struct Slot {
  const char* name;
  float start;
};
std::vector<Slot> slots_of(UpdateRule rule);

// The gradient of these dense weights is not in the gradient buffer. It is the factors' product.
struct FactoredWeight {
  Range range;
  Factors factors;
};

struct ParameterRange {
  Range range;
  ParameterKind kind;
  float rate_scale = 1;  // It multiplies the learning rate.
};

// Applies one optimizer step to `ranges` of a state. `factored` must be in the order of the state.
void apply_update(const HostBackend& backend, const Commit& commit,
                  std::span<const ParameterRange> ranges, const StateView& state,
                  std::span<const float> gradients, std::span<const FactoredWeight> factored = {});

// The state is one flat buffer. It holds the model's tensors, then each slot, laid out like the
// learned tensors, then the moving average of the model's tensors, if the run keeps one, and last
// PowerSGD's Q.
class Optimizer {
 public:
  Optimizer(const Model& model, const OptimizerOptions& options);

  const OptimizerOptions& options() const { return options_; }
  Index state_size() const { return q_range().end; }
  // A run validates and saves the moving average if it has one, and otherwise the model's tensors.
  template <class T>
  std::span<T> result_in(std::span<T> state) const {
    return state.subspan(options_.average_decay > 0 ? slots_end() : 0, model_.size);
  }
  const std::vector<Slot>& slots() const { return slots_; }
  Range slot_range(Index slot) const;
  const LowRankLayout& low_rank() const { return low_rank_; }
  Range q_range() const;
  // The model's tensors must already be in `state`, because the average starts from them.
  void reset_slots(std::span<float> state) const;

  // `step` counts from 0.
  Commit commit_at(Index step, double learning_rate, double single_sample_share) const;
  // The ranges cover the gradient buffer in order.
  const std::vector<ParameterRange>& ranges() const { return ranges_; }
  // Returns the same with one entry for each kParameterAlignment values, as GPUs and servers take
  // it.
  std::vector<ParameterKind> parameter_kinds() const;
  // Returns StateView::rate_scales, which are empty without layer decay.
  std::vector<float> rate_scales() const;
  float rate_scale_of(Index tensor) const { return tensor_scales_[tensor]; }
  StateView view_of(std::span<float> state, std::span<const ParameterKind> kinds = {}) const;

  // Returns the L2 term that is equivalent to the weight decay. `state` is in host memory.
  double decay_loss(std::span<const float> state) const;

 private:
  Index slots_end() const { return slot_range(std::ssize(slots_)).begin; }

  const Model& model_;
  OptimizerOptions options_;
  std::vector<Slot> slots_;
  LowRankLayout low_rank_;
  std::vector<float> tensor_scales_;
  std::vector<ParameterRange> ranges_;
};

}  // namespace trainerd::inline models
