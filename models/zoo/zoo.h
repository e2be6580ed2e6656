// The zoo holds the built-in models that --model can name.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "base/pixel_scaling.h"
#include "models/graph/model.h"

namespace trainerd::inline models {

// Libraries build some networks slightly differently, and weights fit only their own variant. The
// defaults are timm's.
struct ModelVariant {
  std::optional<float> norm_epsilon{};  // If it is set, all batch and layer norms use it.
  // A ViT stores positions for this many rows and columns of patches.
  std::optional<std::pair<Index, Index>> position_grid{};
  bool antialias_positions = true;  // It applies when a ViT interpolates its positions.
  bool averages_tokens = false;     // A ViT's head reads the patches' mean, through fc_norm.
};

struct ModelOptions {
  Shape input;
  Index classes = 0;
  bool with_dropout = true;
  std::optional<float> dropout_rate{};  // If it is set, all dropout layers use it.
  float drop_path_rate = 0;             // The rate rises from 0 in the first block towards this.
  ModelVariant variant{};
};

// The networks of a family share their default recipes.
enum class Family { classic, transformer, convnext, mobile };

// A spec says how to build a model and what input it expects. A model file gives one too.
struct ModelSpec {
  std::string name;
  std::function<Model(const std::string& name, const ModelOptions& options)> builder;
  // Synthetic data mimics this data set, for which the model was designed.
  const char* home_dataset;
  Shape input;
  Index smallest_side;  // Smaller images are enlarged to this.
  Index batch_size;
  PixelScaling scaling = PixelScaling::uniform(1 / 127.5F, -1);
  Family family = Family::classic;
  bool has_fixed_input = false;  // The model takes only `input`, so every image is resized to it.
  Index side_multiple = 1;       // A transformer takes only whole patches.

  Index side_for(Index side) const {
    return round_up(std::max(side, smallest_side), side_multiple);
  }
  // This is the input for images of that shape, unless the user gives a size.
  Shape input_for(Shape images) const {
    if (has_fixed_input) return input.with_channels(images.c);
    return {1, images.c, side_for(images.h), side_for(images.w)};
  }
  Model build(const ModelOptions& options) const { return builder(name, options); }
};

std::span<const ModelSpec> zoo();
std::vector<std::string> zoo_names();
bool is_in_zoo(std::string_view name);
// For an unknown name, this throws a BadInput that suggests the nearest one.
const ModelSpec& zoo_entry(std::string_view name);

}  // namespace trainerd::inline models
