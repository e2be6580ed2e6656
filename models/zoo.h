#pragma once

#include <span>
#include <string_view>

#include "models/model.h"

namespace trainerd {

// What a model is built for.
struct ModelOptions {
  Shape input;
  Index classes = 0;
  bool with_dropout = true;
};

// A model sees `pixel * scale + offset`, for pixels from 0 to 255.
struct PixelScaling {
  float scale = 1;
  float offset = 0;
};

struct ZooEntry {
  const char* name;
  Model (*build)(const std::string& name, const ModelOptions& options);
  const char* home_dataset;  // The data set that it was designed for, which synthetic data mimics.
  Shape input;
  Index smallest_side;  // Smaller images are enlarged to this.
  Index batch_size;
  PixelScaling scaling;
};

std::span<const ZooEntry> zoo();
std::vector<std::string> zoo_names();
// Throws BadInput, with the nearest name.
const ZooEntry& zoo_entry(std::string_view name);

}  // namespace trainerd
