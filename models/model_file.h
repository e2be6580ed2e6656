#pragma once

#include "base/file.h"
#include "models/zoo.h"

namespace trainerd {

constexpr int kModelFileFormatVersion = 1;

// A user's own model, in a form that travels with a job and is saved with its checkpoints.
struct ModelText {
  std::string name;
  std::string network;   // On one line, and the same whatever the comments and the spacing.
  std::string origin{};  // For messages: each layer's line, and the path.

  // Both throw BadInput with the line and the layer, and so does the design's `build`.
  static ModelText read(const Path& path);
  Design design() const;
};

}  // namespace trainerd
