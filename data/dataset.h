#pragma once

#include <memory>

#include "data/classes.h"
#include "data/image/decode.h"

namespace trainerd {

class Storage;

// Labelled images, read by index from any thread.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual Index size() const = 0;
  virtual std::int32_t label(Index index) const = 0;
  // Follows from the sample, not from the others or its place.
  virtual std::uint32_t identity(Index index) const { return static_cast<std::uint32_t>(index); }
  // For a message.
  virtual std::string name_of(Index index) const { return fmt::format("sample {}", index); }

  // Each sample lies close behind the one before it, so that this is one read.
  virtual std::vector<StoredImage> read(std::span<const Index> samples) const = 0;
  // The bytes between two samples, if they lie that close.
  virtual std::optional<Index> gap(Index /*earlier*/, Index /*later*/) const { return {}; }
  // 0 where it is not known.
  virtual Index stored_bytes(Index /*index*/) const { return 0; }

  // Null for samples in memory.
  virtual const Storage* storage() const { return nullptr; }
  // How much is best read in one go. 0 where one sample is as quick to reach as another.
  virtual Index block_bytes() const { return 0; }
};

using SharedDataset = std::shared_ptr<const Dataset>;

// Bare pixels of one shape, which need no disk.
class HeldDataset : public Dataset {
 public:
  virtual ImageShape shape() const = 0;
  virtual void copy(Index index, Pixels pixels) const = 0;

  std::vector<StoredImage> read(std::span<const Index> samples) const final {
    std::vector<StoredImage> images;
    for (const Index index : samples) {
      std::string bytes(shape().size(), '\0');
      copy(index, {reinterpret_cast<std::uint8_t*>(bytes.data()), bytes.size()});
      images.push_back({std::move(bytes), shape()});
    }
    return images;
  }
};

// All the data of a job.
struct Data {
  std::string name;
  std::string format;
  SharedDataset training;    // Null for a job that only validates.
  SharedDataset validation;  // May be null.
  ClassMap classes;
  std::string fingerprint;  // Changes with the training samples, but not with where they lie.

  // Of images that are small and all alike, which then set a model's input.
  std::optional<ImageShape> common_shape{};
  bool is_held = false;
  // A message for each record that was left out while indexing.
  std::vector<std::string> flaws{};

  const Dataset& main() const { return training ? *training : *validation; }
};

}  // namespace trainerd
