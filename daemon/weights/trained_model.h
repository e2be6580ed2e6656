#pragma once

#include "daemon/weights/source.h"
#include "data/loader.h"
#include "models/inference.h"

namespace trainerd {

// A model with its weights, away from any job.
struct TrainedModel {
  // From --init_weights, and from the flags that foreign weights need. Throws BadInput and Failure.
  explicit TrainedModel(const Settings& given);

  // One image's answer. `pixels` are those that the model saw.
  using Listener = std::function<void(Index sample, std::span<const float> logits,
                                      std::span<const std::uint8_t> pixels)>;
  // Takes the samples as a validation would, in their order. Returns those that are bad.
  std::vector<BadSample> classify(const SharedDataset& images, const std::vector<Index>& samples,
                                  ImageShape loaded_shape, const Listener& listener) const;

  ImageShape input() const { return {model.input().c, model.input().h, model.input().w}; }
  WeightFacts facts() const { return {settings, classes, model.input()}; }

  Path path;
  Settings settings;
  ClassMap classes;
  PixelScaling scaling;
  Model model;  // Not fused.
  std::vector<float> state;
};

// Whether a flag bears on one.
bool describes_trained_model(const Flag& flag);

}  // namespace trainerd
