#pragma once

#include "data/dataset.h"
#include "data/peers.h"
#include "data/storage/disk_cache.h"

namespace trainerd {

struct DataOptions {
  enum class Use { training, validation, inspection };

  Path place;
  Use use = Use::training;
  Index classes = 0;                        // 0 takes the number from the labels.
  std::optional<ClassMap> known_classes{};  // Of the weights that the data is for.
  double validation_fraction = 0;

  Index most_held_bytes = 0;  // For IDX data, which is held in memory.
  Path index_folder{};
  std::optional<DiskCacheOptions> cache{};
  StorageOptions storage{};
};

// A collective. Finds the data in whatever format it has, and indexes it. Throws BadInput, and
// Failure for a disk that fails.
Data open_data(const DataOptions& options, const Peers& peers = {});

// The number of samples of each class.
std::vector<Index> class_counts(const Dataset& dataset, Index classes);

}  // namespace trainerd
