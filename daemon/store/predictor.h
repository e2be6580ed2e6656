// A Predictor runs a trained model on a CPU or a GPU, from 8-bit pixels to logits or to features.
#pragma once

#include "data/image/input_transform.h"
#include "models/plan/inference.h"

namespace trainerd::store {

class Predictor {
 public:
  struct Options {
    ImageShape source;
    Index max_samples;
    PixelScaling scaling;
    Value output;       // This is usually the logits or the features.
    bool fuses = true;  // A caller that needs every layer's output turns fusion off.
  };

  // Returns a number of samples that keeps such a back end busy in little memory.
  static Index suitable_samples(const Model& model, const Backend& backend);

  // `state` is in the host's memory. It and the back end must outlive the predictor.
  Predictor(const Model& model, std::span<const float> state, const Backend& backend,
            const Options& options);
  Predictor(const Predictor&) = delete;
  Predictor& operator=(const Predictor&) = delete;

  // The result has a row for each sample, and is valid until the next call.
  std::span<const float> run(std::span<const std::uint8_t> pixels, Index count,
                             const Inference::ForwardHook& watcher = {});

 private:
  std::span<const float> place_state(std::span<const float> state);

  const Backend& backend_;
  Options options_;
  Model model_;
  // The CPU converts the pixels with the first of these. A GPU needs its own copies.
  std::optional<InputTransform> input_transform_;
  std::optional<Pages> device_pixels_;
  std::optional<Pages> device_state_;
  Inference inference_;
};

}  // namespace trainerd::store
