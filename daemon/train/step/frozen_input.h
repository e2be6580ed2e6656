// A FrozenInput takes the place of a Loader once the frozen layers' outputs are cached. It gives
// the same samples and the same targets, with those outputs in place of the pixels.
#pragma once

#include "data/loading/loader.h"
#include "models/graph/model.h"

namespace trainerd::train {

struct CachedSplit {
  std::vector<float> values{};
  std::vector<Index> rows{};  // Each sample has a row of the values, or -1 if it cannot be read.
};

struct FrozenOutputs {
  Value value = kImages;
  Index width = 0;
  CachedSplit training{};
  CachedSplit validation{};
};

class FrozenInput {
 public:
  // The dataset and the outputs must outlive this object.
  FrozenInput(const Dataset& dataset, const FrozenOutputs& outputs, BatchSampler sampler,
              LoaderOptions options)
      : dataset_(dataset),
        split_(options.augmentation ? outputs.training : outputs.validation),
        width_(outputs.width),
        sampler_(std::move(sampler)),
        options_(std::move(options)) {}

  void load(std::span<float> values, std::span<Target> targets);

 private:
  const Dataset& dataset_;
  const CachedSplit& split_;
  Index width_;
  BatchSampler sampler_;
  LoaderOptions options_;
};

}  // namespace trainerd::train
