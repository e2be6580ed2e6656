#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "base/pixel_scaling.h"
#include "models/model.h"

namespace trainerd {

// What a model is built for.
struct ModelOptions {
  Shape input;
  Index classes = 0;
  bool with_dropout = true;
  std::optional<float> dropout_rate{};  // For all its dropout layers.
};

// How to build a model, and what it expects. The zoo has some, and a model file gives one.
struct Design {
  std::string name;
  std::function<Model(const std::string& name, const ModelOptions& options)> builder;
  const char* home_dataset;  // The data set that it was designed for, which synthetic data mimics.
  Shape input;
  Index smallest_side;  // Smaller images are enlarged to this.
  Index batch_size;
  PixelScaling scaling = PixelScaling::uniform(1 / 127.5F, -1);

  Model build(const ModelOptions& options) const { return builder(name, options); }
};

std::span<const Design> zoo();
std::vector<std::string> zoo_names();
bool is_in_zoo(std::string_view name);
// Throws BadInput, with the nearest name.
const Design& zoo_entry(std::string_view name);

}  // namespace trainerd
