// Reads the hyperparameters from the Python config of Paddle's MNIST demo, without running it.
#pragma once

#include "base/file.h"

namespace trainerd::config {

// The rates are Paddle's, so they apply to the sum of the gradients over a batch.
struct PaddleConfig {
  Index batch_size = 0;
  double learning_rate = 0;
  double momentum = 0;
  double l2_rate = 0;
  Index channels = 1;
  Index classes = 0;
  Path data;

  // Throws BadInput if the config describes any other network or optimizer.
  static PaddleConfig read(const Path& path, const std::string& config_args);
};

}  // namespace trainerd::config
