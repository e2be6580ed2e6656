#pragma once

#include <functional>

#include "base/memory.h"
#include "data/dataset.h"

namespace trainerd {

struct LoaderOptions {
  ImageShape source;
  ImageShape target;  // With the source's channels. Other sides are resized bilinearly.
  Index most_samples = 0;
  float scale = 1;  // The model sees pixel * scale + offset.
  float offset = 0;

  Index memory_bytes() const {
    return most_samples * (source.size() + target.size() * kFloatBytes);
  }
};

// Turns samples into a model's input.
class Loader {
 public:
  // Valid until the next load.
  struct Slice {
    const float* images;  // NCHW.
    const std::int32_t* labels;
  };

  explicit Loader(const LoaderOptions& options);

  // Loads the samples index_of(0) to index_of(count - 1), on all threads.
  Slice load(const Dataset& dataset, Index count, const std::function<Index(Index)>& index_of);

 private:
  // The source positions that one target position is drawn from, along one axis.
  struct Taps {
    Index first;
    std::vector<float> weights;
  };
  static std::vector<Taps> taps_for(Index source, Index target);

  void convert(const std::uint8_t* pixels, float* image) const;
  void resize(const std::uint8_t* pixels, float* image) const;

  LoaderOptions options_;
  std::vector<Taps> rows_;
  std::vector<Taps> columns_;
  Pages pixels_;
  Pages images_;
  std::vector<std::int32_t> labels_;
};

}  // namespace trainerd
