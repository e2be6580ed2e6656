// A FeatureExtractor runs a frozen backbone once over a split. The workers take the slices in turn,
// and skip those whose images are all in the chief's cache.
#pragma once

#include <unordered_set>

#include "comm/collectives.h"
#include "daemon/config/input_options.h"
#include "daemon/store/feature_cache.h"
#include "daemon/store/predictor.h"
#include "models/task/linear_head.h"

namespace trainerd::train {

struct Backbone {
  const Model& model;
  Value output;                  // The backbone is the layers up to this value.
  std::span<const float> state;  // It is in the host's memory.
  const Backend& backend;
  const config::Settings& settings;
  ImageShape loaded_shape;
  PixelScaling scaling;

  // With `any_arithmetic`, features from another device or precision count too.
  store::FeatureCache::Key cache_key(bool any_arithmetic) const;
};

// These have a row for each of a split's samples that could be read.
struct SplitFeatures {
  LabeledFeatures features;
  std::vector<Index> samples{};
  std::vector<store::FeatureCache::Hash> hashes{};
};

class FeatureExtractor {
 public:
  // This is a collective. Only the chief's cache is read and filled.
  FeatureExtractor(const Backbone& backbone, store::FeatureCache& cache, Exchange& exchange);

  // This is a collective, and only the chief gets the features. It throws SharedError.
  SplitFeatures extract(const SharedDataset& split, const std::vector<Index>& samples,
                        const LoaderOptions& loading, bool is_for_training);

  // All workers call this at the same points, every few slices, so it may do an all-gather.
  std::function<void()> between_rounds = [] {};
  // A worker calls this with each image that it has loaded itself.
  std::function<void(Index sample, std::span<const std::uint8_t> pixels)> on_image;

  std::vector<BadSample> bad_samples;  // All workers have all of them.
  Index cached_images = 0;             // Only the chief counts these.

 private:
  struct Entry;

  std::string compute_slice(Loader& loader, std::span<const Index> samples,
                            std::vector<BadSample>& bad);
  void collect(std::string_view entries, std::vector<Entry>& all);

  const Backbone& backbone_;
  store::FeatureCache& cache_;
  Exchange& exchange_;
  Index slice_size_;
  std::unordered_set<store::FeatureCache::Hash> known_;  // The cache had these at the start.
  std::vector<std::uint8_t> pixels_;
  // The network is set up only once an image is missing from the cache.
  std::optional<store::Predictor> predictor_;
};

std::vector<Index> evenly_spaced_samples(const Dataset& split, Index most);

}  // namespace trainerd::train
