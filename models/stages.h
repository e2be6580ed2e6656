#pragma once

#include <cmath>
#include <functional>
#include "kernels/backend.h"
#include "models/optimizer.h"

namespace trainerd {

// What surrounds an update rule: clipping, LARS, AdamW's decay and the average of the weights. Each
// is a norm or a blend of flat buffers, so every back end has them all.
class UpdateStages {
 public:
  // The state and the sum are in the back end's memory.
  UpdateStages(const Model& model, const Optimizer& optimizer, const Backend& backend,
               std::span<float> state, std::span<float> sum);

  // Changes the sum, and returns what is left for the rule to do.
  Commit before(Commit commit);
  // Once step number `step`, counted from 0, is applied.
  void after(Index step);

 private:
  struct Factors {
    double own = 1;
    double other = 0;
  };

  void clamp_gradients(Commit& commit);
  void limit_norm(Commit& commit);
  void apply_trust(Commit& commit);
  void decay_weights(Commit& commit);

  // For each learned tensor.
  std::vector<double> squares_of(std::span<const float> values);
  void blend(const std::function<Factors(const Tensor&)>& factors_of, std::span<const float> source,
             std::span<float> target, float limit = INFINITY);
  std::span<const Blend> upload(const std::vector<Blend>& pieces);

  const Model& model_;
  const Optimizer& optimizer_;
  const OptimizerOptions& options_;
  const Backend& backend_;
  std::span<float> state_;
  std::span<float> sum_;
  std::vector<Blend> pieces_;  // Of the learned tensors.
  std::vector<Index> owners_;  // Each piece's tensor.
  std::vector<Blend> averaged_;
  Pages remote_pieces_;
  Pages remote_sums_;
};

}  // namespace trainerd
