// Runs a trained model on the CPU, from 8-bit pixels to logits.
#pragma once

#include "data/image/input_transform.h"
#include "models/plan/inference.h"

namespace trainerd::store {

class Classifier {
 public:
  struct Options {
    ImageShape source;
    Index max_samples;
    PixelScaling scaling;
    int threads;
    bool fuses = true;  // With fused ops, a watcher sees fewer layers.
  };

  // `state` must outlive the classifier.
  Classifier(const Model& model, std::span<const float> state, const Options& options);
  Classifier(const Classifier&) = delete;
  Classifier& operator=(const Classifier&) = delete;

  // The result is valid until the next call.
  std::span<const float> logits(std::span<const std::uint8_t> pixels, Index count,
                                const Inference::ForwardHook& watcher = {}) {
    return inference_.logits(input_transform_.apply(pixels.data(), count), count, watcher);
  }

 private:
  std::unique_ptr<HostBackend> backend_;
  Model model_;
  InputTransform input_transform_;
  Inference inference_;
};

}  // namespace trainerd::store
