#pragma once

#include "data/image/planes.h"
#include "models/inference.h"

namespace trainerd {

// From pixels to a model's answers, on the processor.
class Classifier {
 public:
  struct Options {
    ImageShape source;
    Index most_samples;
    PixelScaling scaling;
    int threads;
    bool fuses = true;  // Then a watcher sees fewer layers.
  };

  // `state` must outlast it.
  Classifier(const Model& model, std::span<const float> state, const Options& options);
  Classifier(const Classifier&) = delete;
  Classifier& operator=(const Classifier&) = delete;

  // Valid until the next call.
  std::span<const float> logits(std::span<const std::uint8_t> pixels, Index count,
                                const Inference::Watcher& watcher = {}) {
    return inference_.logits(planes_.of(pixels.data(), count), count, watcher);
  }

 private:
  std::unique_ptr<HostBackend> backend_;
  Model model_;
  Planes planes_;
  Inference inference_;
};

}  // namespace trainerd
