// A FeatureCache holds a frozen backbone's features, and keeps them in the train folder. It finds
// an image by a hash of the very pixels that the backbone saw, so other data or other preprocessing
// can only miss. Its files name the network, so features from other weights are never read.
#pragma once

#include <unordered_map>

#include "daemon/store/train_folder.h"

namespace trainerd::store {

class FeatureCache {
 public:
  using Hash = std::uint64_t;

  struct Key {
    std::string network;  // This is a digest of the backbone's layers, weights and input.
    // This names the back end and its precision. If it is empty, any will do for reading.
    std::string arithmetic;
    Index width = 0;

    // `description` must differ for networks that differ in more than their tensors.
    static Key of(const Model& model, Value output, std::span<const float> state,
                  std::string description, std::string arithmetic);
  };

  explicit FeatureCache(Key key) : key_(std::move(key)) {}

  Index width() const { return key_.width; }
  const std::vector<Hash>& hashes() const { return hashes_; }
  // The result is empty if the image is not in the cache.
  std::span<const float> find(Hash image) const;
  void add(Hash image, std::span<const float> features);

  // This passes over files that are damaged or have another key, and says so.
  void load(const TrainFolder& folder);
  // These two throw Failure. The first writes what is new into a file of its own. The second leaves
  // one file, with only these images.
  void save_new(const TrainFolder& folder);
  void save_only(const TrainFolder& folder, std::vector<Hash> images) const;

 private:
  void load_file(const Path& path);
  Path path_for(const TrainFolder& folder, std::span<const Hash> images) const;
  void write(const TrainFolder& folder, std::span<const Hash> images,
             std::span<const float> values) const;

  Key key_;
  std::vector<Hash> hashes_;
  std::vector<float> values_;
  std::unordered_map<Hash, Index> rows_;
  Index saved_rows_ = 0;
  std::vector<Path> sound_files_;
};

}  // namespace trainerd::store
