// This header defines what the rest of trainerd sees of any data format: labeled images by index.

#pragma once

#include <memory>

#include "data/discovery/account.h"
#include "data/discovery/classes.h"
#include "data/image/decode.h"

namespace trainerd::inline data {

class Storage;

// A Dataset is one split. Like a map-style PyTorch dataset, it is read by index, from any thread.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual Index size() const = 0;
  // A label is a class, or else a row of Data::targets.
  virtual std::int32_t label(Index index) const = 0;
  // This indexes Data::group_names, if the data has groups.
  virtual std::optional<Index> group(Index /*index*/) const { return {}; }
  // This hash depends on the sample alone, so it survives when other samples are added.
  virtual std::uint32_t identity(Index index) const { return static_cast<std::uint32_t>(index); }
  // Error messages use this name.
  virtual std::string name_of(Index index) const { return fmt::format("sample {}", index); }

  // Each of `samples` must have a gap() to the one before it, so that one read serves them all.
  virtual std::vector<StoredImage> read(std::span<const Index> samples) const = 0;
  // This counts the bytes between two samples, if they are close enough to share a read.
  virtual std::optional<Index> gap(Index /*earlier*/, Index /*later*/) const { return {}; }
  // The result is 0 if the size is unknown.
  virtual Index stored_bytes(Index /*index*/) const { return 0; }

  // The result is null if the samples are in memory.
  virtual const Storage* storage() const { return nullptr; }
  // This is the best size for one read, or 0 if random access costs nothing extra.
  virtual Index block_bytes() const { return 0; }
};

using SharedDataset = std::shared_ptr<const Dataset>;

// An InMemoryDataset holds decoded images that all have the same shape.
class InMemoryDataset : public Dataset {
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

// Data holds the splits and classes of one job.
struct Data {
  std::string name;
  std::string format;
  SharedDataset training;    // It is null in a job that only validates.
  SharedDataset validation;  // It may be null.
  ClassMap classes;
  std::string fingerprint;  // It changes with the training samples, but not with their location.

  // This is set if the images are small and of one size, which then becomes the model's input size.
  std::optional<ImageShape> common_shape{};
  bool is_in_memory = false;
  // Each message names a record that was skipped during indexing.
  std::vector<std::string> index_errors{};
  Account account{};
  std::string validation_fingerprint{};  // It is empty if there is no validation split.
  double typical_aspect_ratio = 1;       // This is the median width over height of a few images.
  std::shared_ptr<const TargetTable> targets{};  // It is null for classification.
  std::vector<std::string> group_names{};        // These are the values of --group_column.
  double held_out_fraction = 0;  // This much of the training split became the validation split.

  const Dataset& main() const { return training ? *training : *validation; }
  // A label stands for its class, for its tags, or for all the columns of a regression.
  std::vector<Index> classes_of(std::int32_t label) const;
  // This is the name of a class, or the tags or the values with "|" between them.
  std::string label_text(std::int32_t label) const;
  std::vector<Index> class_counts(const Dataset& split) const;
};

}  // namespace trainerd::inline data
