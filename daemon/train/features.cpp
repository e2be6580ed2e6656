#include "daemon/train/features.h"

#include <cmath>
#include <cstring>

#include "base/checksum.h"
#include "base/task_progress.h"
#include "base/text.h"
#include "daemon/config/weights_metadata.h"

namespace trainerd::train {

// Workers send each other these as raw bytes. The features follow an entry unless it is cached.
struct FeatureExtractor::Entry {
  Index sample;
  store::FeatureCache::Hash hash;
  Index has_features;
};

store::FeatureCache::Key Backbone::cache_key(bool any_arithmetic) const {
  std::string description = config::describe_network(settings);
  description +=
      fmt::format(" {} {} {}", loaded_shape.channels, loaded_shape.height, loaded_shape.width);
  for (Index c = 0; c < 3; ++c)
    description += fmt::format(" {} {}", scaling.of(c).scale, scaling.of(c).offset);
  return store::FeatureCache::Key::of(model, output, state, description,
                                      any_arithmetic ? "" : backend.fingerprint());
}

FeatureExtractor::FeatureExtractor(const Backbone& backbone, store::FeatureCache& cache,
                                   Exchange& exchange)
    : backbone_(backbone),
      cache_(cache),
      exchange_(exchange),
      slice_size_(store::Predictor::suitable_samples(backbone.model, backbone.backend)),
      pixels_(slice_size_ * backbone.loaded_shape.size()) {
  const std::vector<store::FeatureCache::Hash> hashes =
      broadcast_vector(exchange, 0, cache.hashes());
  known_.insert(hashes.begin(), hashes.end());
}

SplitFeatures FeatureExtractor::extract(const SharedDataset& split,
                                        const std::vector<Index>& samples,
                                        const LoaderOptions& loading, bool is_for_training) {
  constexpr Index kSlicesInARound = 4;
  const Index slices = ceil_div(std::ssize(samples), slice_size_);
  const auto samples_of = [&](Index slice) {
    return part(std::span(samples), piece(slice, slice_size_, std::ssize(samples)));
  };
  const BatchSampler sampler =
      [&, next = Index{exchange_.rank()}]() mutable -> std::optional<SliceRequest> {
    if (next >= slices) return std::nullopt;
    const std::span<const Index> own = samples_of(std::exchange(next, next + exchange_.size()));
    return SliceRequest{.samples = {own.begin(), own.end()}};
  };
  Loader loader(split, sampler, loading);
  TaskProgress progress(fmt::format("running the backbone on the {} images",
                                    is_for_training ? "training" : "validation"),
                        slices);
  std::vector<Entry> entries;
  for (Index first = 0, end = 0; first < slices; first = end) {
    end = std::min(first + kSlicesInARound * exchange_.size(), slices);
    std::string own;
    std::vector<BadSample> bad;
    exchange_.activity.set("running the backbone");
    with_shared_errors(exchange_, [&] {
      for (Index slice = first + exchange_.rank(); slice < end; slice += exchange_.size())
        own += compute_slice(loader, samples_of(slice), bad);
    });
    for (const std::string& theirs : all_gather_text(exchange_, own)) {
      if (exchange_.is_chief()) collect(theirs, entries);
    }
    for (BadSample& sample : bad) sample.is_for_training = is_for_training;
    std::ranges::copy(decode_bad_samples(join(all_gather_text(exchange_, encode(bad)), "")),
                      std::back_inserter(bad_samples));
    between_rounds();
    progress.show(end);
  }

  std::ranges::sort(entries, {}, &Entry::sample);
  SplitFeatures result{{cache_.width()}};
  result.features.values.reserve(entries.size() * cache_.width());
  for (const Entry& entry : entries) {
    std::ranges::copy(cache_.find(entry.hash), std::back_inserter(result.features.values));
    result.features.labels.push_back(split->label(entry.sample));
    result.samples.push_back(entry.sample);
    result.hashes.push_back(entry.hash);
  }
  return result;
}

// A slice is computed whole, and always at one size, so its bits do not depend on the workers.
std::string FeatureExtractor::compute_slice(Loader& loader, std::span<const Index> samples,
                                            std::vector<BadSample>& bad) {
  const Index image_bytes = backbone_.loaded_shape.size();
  std::vector<Target> targets(slice_size_);
  const Index count = loader.load(pixels_, targets, bad);
  std::vector<std::pair<Index, Entry>> readable;
  bool is_known = true;
  for (Index n = 0; n < count; ++n) {
    if (targets[n].total() == 0) continue;
    const std::span<const std::uint8_t> image =
        std::span(pixels_).subspan(n * image_bytes, image_bytes);
    const store::FeatureCache::Hash hash = crc64(std::as_bytes(image));
    readable.emplace_back(n, Entry{samples[n], hash, known_.contains(hash) ? 0 : 1});
    is_known &= known_.contains(hash);
    if (on_image) on_image(samples[n], image);
  }
  std::span<const float> features;
  if (!is_known) {
    if (!predictor_) {
      predictor_.emplace(backbone_.model, backbone_.state, backbone_.backend,
                         store::Predictor::Options{backbone_.loaded_shape, slice_size_,
                                                   backbone_.scaling, backbone_.output});
    }
    features = predictor_->run(pixels_, count);
    if (!std::ranges::all_of(features, [](float value) { return std::isfinite(value); }))
      throw Failure("the backbone gives features that are not finite. Try --precision=fp32");
  }
  std::string bytes;
  for (const auto& [n, entry] : readable) {
    bytes.append(reinterpret_cast<const char*>(&entry), sizeof entry);
    if (entry.has_features == 0) continue;
    bytes.append(reinterpret_cast<const char*>(&features[n * cache_.width()]),
                 cache_.width() * kFloatBytes);
  }
  return bytes;
}

void FeatureExtractor::collect(std::string_view entries, std::vector<Entry>& all) {
  std::vector<float> features(cache_.width());
  const auto take = [&](void* into, std::size_t bytes) {
    ensure(entries.size() >= bytes, "workers send whole entries");
    std::memcpy(into, entries.data(), bytes);
    entries.remove_prefix(bytes);
  };
  while (!entries.empty()) {
    Entry& entry = all.emplace_back();
    take(&entry, sizeof entry);
    if (entry.has_features == 0) {
      ++cached_images;
      continue;
    }
    take(features.data(), features.size() * sizeof(float));
    cache_.add(entry.hash, features);
  }
}

std::vector<Index> evenly_spaced_samples(const Dataset& split, Index most) {
  std::vector<Index> samples(std::min(most, split.size()));
  for (Index n = 0; n < std::ssize(samples); ++n)
    samples[n] = n * split.size() / std::ssize(samples);
  return samples;
}

}  // namespace trainerd::train
