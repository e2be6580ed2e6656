// In regression an image has a value in each of some columns. The loss is the mean squared error of
// the standardized values, so that no column's unit outweighs another's.
#pragma once

#include "models/task/task.h"

namespace trainerd::inline models {

// These are scikit-learn's metrics, in the user's units.
struct RegressionErrors {
  double mae = 0;
  double rmse = 0;
  double r2 = 0;

  // Unless `counts` is empty, it says how many times each sample counts.
  static RegressionErrors of(const Task& task, const LabeledLogits& outputs, Index column,
                             std::span<const int> counts = {});
};

}  // namespace trainerd::inline models
