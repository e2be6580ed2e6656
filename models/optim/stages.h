// Update stages run around the update rule: gradient clipping, LARS, AdamW's decay and the moving
// average (EMA) of the weights. Each is a norm or a Blend, so every back end supports them all.
#pragma once

#include <cmath>
#include <functional>
#include "kernels/backend.h"
#include "models/optim/optimizer.h"

namespace trainerd::inline models {

class UpdateStages {
 public:
  // The state and the sum are in the back end's memory.
  UpdateStages(const Model& model, const Optimizer& optimizer, const Backend& backend,
               std::span<float> state, std::span<float> sum);

  // This changes the gradients, and returns what is left for the rule to do.
  Commit before(Commit commit);
  // Call this once step number `step`, counted from 0, is applied.
  void after(Index step);

 private:
  struct Scales {
    double own = 1;
    double other = 0;
  };

  void clip_grad_value(Commit& commit);
  void clip_grad_norm(Commit& commit);
  void apply_lars(Commit& commit);
  void decay_weights(Commit& commit);

  // The result has the sum of squares of each learned tensor.
  std::vector<double> squares_of(std::span<const float> values);
  void blend(const std::function<Scales(const Parameter&)>& scales_of,
             std::span<const float> source, std::span<float> target, float limit = INFINITY);
  std::span<const Blend> upload(const std::vector<Blend>& pieces);

  const Model& model_;
  const Optimizer& optimizer_;
  const OptimizerOptions& options_;
  const Backend& backend_;
  std::span<float> state_;
  std::span<float> sum_;
  std::vector<Blend> pieces_;  // The pieces cover the learned tensors.
  std::vector<Index> owners_;  // Each piece belongs to this tensor.
  std::vector<Blend> averaged_;
  Pages device_pieces_;
  Pages device_sums_;
};

}  // namespace trainerd::inline models
