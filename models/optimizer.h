#pragma once

#include "kernels/backend.h"
#include "models/model.h"

namespace trainerd {

struct OptimizerOptions {
  UpdateRule rule = UpdateRule::sgd;
  double weight_decay = 0;
  double momentum = 0;  // Adam's beta 1.
  double decay = 0;     // Adam's beta 2.
  double epsilon = 0;
};

// A per-parameter array that a rule keeps between steps.
struct Slot {
  const char* name;
  float start;
};
std::vector<Slot> slots_of(UpdateRule rule);

// The only code that changes a model's state. That state is one flat buffer: the model's tensors,
// then each slot, laid out like the learned tensors.
class Optimizer {
 public:
  Optimizer(const Model& model, const Backend& backend, const OptimizerOptions& options);

  Index state_size() const { return slot_range(std::ssize(slots_)).begin; }
  const std::vector<Slot>& slots() const { return slots_; }
  Range slot_range(Index slot) const;
  void reset_slots(std::span<float> state) const;

  // Applies step number `step`, counted from 0.
  void update_weights(std::span<float> state, std::span<const float> sum, Index step,
                      double rate) const;
  // `lone_share` is the fraction of the batch that was in slices of one sample.
  void update_statistics(std::span<float> state, std::span<const float> sum, Index step,
                         double lone_share) const;

  // The term of the loss that weight decay stands for.
  double decay_loss(std::span<const float> state) const;

 private:
  struct Stretch {
    Range range;
    bool decays;
  };

  const Model& model_;
  const Backend& backend_;
  OptimizerOptions options_;
  std::vector<Slot> slots_;
  std::vector<Stretch> stretches_;
};

}  // namespace trainerd
