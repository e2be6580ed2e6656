#pragma once

#include "kernels/host_backend.h"
#include "models/model.h"

namespace trainerd {

struct OptimizerOptions {
  UpdateRule rule = UpdateRule::sgd;
  double weight_decay = 0;
  double momentum = 0;  // Adam's beta 1.
  double decay = 0;     // Adam's beta 2.
  double epsilon = 0;

  // These are the work of models/stages.h. 0 is off.
  bool decouples_decay = false;  // AdamW.
  double trust = 0;              // LARS.
  double clip_value = 0;
  double clip_norm = 0;
  double average_decay = 0;

  bool has_stages() const {
    return decouples_decay || trust + clip_value + clip_norm + average_decay > 0;
  }
  // Otherwise the decay stands for no term of the loss.
  bool has_l2_term() const { return weight_decay != 0 && !decouples_decay && trust == 0; }
};

// A per-parameter array that a rule keeps between steps.
struct Slot {
  const char* name;
  float start;
};
std::vector<Slot> slots_of(UpdateRule rule);

// A dense layer's weights, whose gradient is not in a step's sum but is the product of these.
struct FactoredWeight {
  Range range;
  Factors factors;
};

// Says how a step changes a model's state. That state is one flat buffer: the model's tensors, then
// each slot, laid out like the learned tensors, and then any average of the model's tensors.
class Optimizer {
 public:
  Optimizer(const Model& model, const OptimizerOptions& options);

  const OptimizerOptions& options() const { return options_; }
  Index state_size() const { return slots_end() + (options_.average_decay > 0 ? model_.size : 0); }
  // The tensors that a run validates and gives: the average, where it keeps one.
  template <class T>
  std::span<T> result_in(std::span<T> state) const {
    return state.subspan(options_.average_decay > 0 ? slots_end() : 0, model_.size);
  }
  const std::vector<Slot>& slots() const { return slots_; }
  Range slot_range(Index slot) const;
  // The tensors must be in place, since the average starts from them.
  void reset_slots(std::span<float> state) const;

  // For step number `step`, counted from 0.
  Commit commit_at(Index step, double rate, double lone_share) const;
  // For each grain of a step's sum.
  std::vector<Treatment> treatments() const;

  // These two are for a state on the host. `factored` is in the order of the state.
  void apply(const HostBackend& backend, const Commit& commit, std::span<const float> sum,
             std::span<float> state, std::span<const FactoredWeight> factored = {}) const;
  // The term of the loss that weight decay stands for.
  double decay_loss(std::span<const float> state) const;

 private:
  struct Stretch {
    Range range;
    Treatment treatment;
  };

  Index slots_end() const { return slot_range(std::ssize(slots_)).begin; }

  const Model& model_;
  OptimizerOptions options_;
  std::vector<Slot> slots_;
  std::vector<Stretch> stretches_;  // They cover a step's sum, in order.
};

}  // namespace trainerd
