// This fits a linear head to the features of a frozen backbone, like scikit-learn's
// LogisticRegressionCV or RidgeCV after a StandardScaler. The result does not depend on the number
// of threads.
#pragma once

#include "kernels/cpu/matrix_product.h"
#include "models/task/task.h"

namespace trainerd::inline models {

// These are a backbone's features for some samples, with those samples' labels.
struct LabeledFeatures {
  Index width = 0;
  std::vector<float> values{};
  std::vector<std::int32_t> labels{};

  Index size() const { return std::ssize(labels); }
  std::span<const float> row(Index n) const { return std::span(values).subspan(n * width, width); }
  MatrixView matrix() const { return {values.data(), size(), width}; }
  LabeledFeatures subset(std::span<const Index> rows) const;
};

struct LinearHead {
  std::vector<float> weight;  // It is [outputs, features], as in nn.Linear.
  std::vector<float> bias;

  // This says whether the model's logits are one dense layer, with a bias, of a backbone's output.
  static bool ends(const Model& model);
  static LinearHead read(const Model& model, std::span<const float> state);
  void write(const Model& model, std::span<float> state) const;

  LabeledLogits apply(const LabeledFeatures& features) const;
};

struct HeadProblem {
  const Task& task;
  const LabeledFeatures& features;
  std::vector<int> folds;              // Each sample has a fold, from 0.
  std::vector<float> class_weights{};  // If it is empty, every weight is 1.

  // One pass over the samples takes this many multiply-adds.
  static double cost(Index samples, Index features, Index outputs) {
    return static_cast<double>(samples) * static_cast<double>(features * outputs);
  }
};

struct FittedHead {
  LinearHead head;
  // This is the L2 penalty, like weight decay, on the weights of the standardized features.
  // Classification applies a tenth of it to the biases. The other tasks leave the biases free, and
  // sum their loss over the outputs.
  double regularization = 0;
  double logit_scale = 1;  // The head for classes is the optimum times this, which calibrates it.
  // Each sample's logits come from a head that did not see its fold. A costly problem holds out
  // only one fold, and leaves this empty.
  LabeledLogits held_out;
};

// A head is judged on held-out samples in this many folds.
constexpr int kHeadFolds = 5;
// Above this cost, the regularization is chosen on one fold.
constexpr double kMaxCostForAllFolds = 5e8;

// This chooses the regularization with the lowest held-out loss, and then fits all the samples.
FittedHead fit_head(const HeadProblem& problem);

}  // namespace trainerd::inline models
