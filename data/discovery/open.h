// open_data() is the entry point of data/: it turns --data_dir into datasets, whatever its format.

#pragma once

#include "data/dataset.h"
#include "data/discovery/layout_flags.h"
#include "data/storage/disk_cache.h"

namespace trainerd::inline data {

struct DataOptions {
  enum class Use { training, validation, inspection };

  Path path;
  Use use = Use::training;
  Index classes = 0;                        // If it is 0, the labels decide.
  std::optional<ClassMap> known_classes{};  // Loaded weights bring their own classes.
  double validation_fraction = 0;
  bool holds_out_if_needed = false;  // Data that has no validation split gets one.
  int folds = 0;
  int fold =
      0;  // Unless this is 0, that fold of the training split, from 1, is the validation split.
  LayoutFlags layout{};
  PixelOptions pixels{};

  Index max_in_memory_bytes = 0;  // This limits IDX data, which is held in memory.
  Path index_folder{};
  std::optional<DiskCacheOptions> cache{};
  StorageOptions storage{};

  bool validates_on_training_split() const { return validation_fraction > 0 || fold > 0; }
};

// Peers are the workers that open a dataset together. The default is a single worker.
struct Peers {
  using Work = std::function<void()>;

  int rank = 0;
  int size = 1;
  // This is an all-gather: it returns every worker's text, in rank order.
  std::function<std::vector<std::string>(std::string_view)> all_gather = [](std::string_view own) {
    return std::vector<std::string>{std::string(own)};
  };
  // This runs `work`. If that throws an Error on any worker, this throws it on all of them.
  std::function<void(const Work&)> with_shared_errors = [](const Work& work) { work(); };
};

// All workers must call this together. It throws BadInput, or Failure if the storage fails.
Data open_data(const DataOptions& given, const Peers& peers = {});

}  // namespace trainerd::inline data
