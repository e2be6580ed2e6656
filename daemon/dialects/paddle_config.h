#pragma once

#include "base/file.h"

namespace trainerd {

// What the config of Paddle's MNIST demo says. Its rates are for a gradient that is summed.
struct PaddleConfig {
  Index batch_size = 0;
  double learning_rate = 0;
  double momentum = 0;
  double l2_rate = 0;
  Index channels = 1;
  Index classes = 0;
  Path data;

  // Throws BadInput for a config with anything else in it.
  static PaddleConfig read(const Path& path, const std::string& config_args);
};

}  // namespace trainerd
