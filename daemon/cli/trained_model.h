// A TrainedModel is a model with its weights, outside of any job. The commands predict, embed,
// export and report work with one.
#pragma once

#include "daemon/cli/inference_device.h"
#include "daemon/config/command_config.h"
#include "daemon/store/weight_source.h"
#include "data/loading/loader.h"
#include "models/plan/inference.h"

namespace trainerd::cli {

struct TrainedModel {
  // This says what becomes of weights that have no classifier, such as DINOv2's.
  enum class Backbone { refused, gives_features };

  // Loads --init_weights. Weights from other tools may need more flags. Throws Error.
  explicit TrainedModel(const config::Settings& given, Backbone backbone = Backbone::refused);

  struct Pass {
    SharedDataset images;
    std::vector<Index> samples;
    ImageShape loaded_shape;
    Value output;  // This is the model's logits or its features.
    bool averages_flips =
        false;  // The output is the mean of those for an image and its mirror image.
  };
  using Listener = std::function<void(Index sample, std::span<const float> output)>;
  // Preprocesses the samples as a validation would. Returns those that could not be read.
  std::vector<BadSample> run(const Backend& backend, const Pass& pass,
                             const Listener& listener) const;

  ImageShape input() const { return {model.input().c, model.input().h, model.input().w}; }

  Path path;
  config::Settings settings;
  config::InferenceConfig config;
  bool has_classifier = true;
  ClassMap classes;
  Model model;  // Its layers are not fused.
  std::vector<float> state;
};

// Throws BadInput if a command cannot write this file, or if it would overwrite one of a run's own.
void check_output(const Path& file);

}  // namespace trainerd::cli
