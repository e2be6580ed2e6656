#pragma once

#include "data/augment.h"
#include "data/bad_records.h"
#include "data/read_ahead.h"

namespace trainerd {

// An upright JPEG that something other than the processor may decode.
struct DecodeOffer {
  const StoredImage* image;
  ImageShape stored;
  Crop crop;
  Pixels pixels;
  bool is_done = false;
};
using Accelerator = std::function<void(std::span<DecodeOffer>)>;

struct LoaderOptions {
  ImageShape shape;
  double centre_share = 1;                     // For images that get no random crop.
  std::optional<Augmentation> augmentation{};  // Only for training.
  std::vector<float> class_weights{};          // Empty where they are all 1.
  std::uint64_t seed = 0;
  Index read_ahead_bytes = 0;
  Accelerator accelerator{};
};

// Turns an itinerary's samples into pixels and targets. A slice is a function of the data, the
// options and its request.
//
// In training a bad record gives way to one that the seed chooses. In validation its target is
// none.
class Loader {
 public:
  Loader(SharedDataset dataset, Itinerary itinerary, LoaderOptions options);

  // Loads the next slice on all threads, and returns its size: 0 at the end. Adds to `bad`. Throws
  // Error for a disk that fails or hangs.
  Index load(Pixels pixels, std::span<Target> targets, std::vector<BadSample>& bad);

 private:
  class Work;

  SharedDataset dataset_;
  LoaderOptions options_;
  ReadAhead read_ahead_;
};

// Each class's weight, such that all classes count the same and the samples' mean weight is 1.
std::vector<float> balanced_weights(const std::vector<Index>& class_counts);

}  // namespace trainerd
