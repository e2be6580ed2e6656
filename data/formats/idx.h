// These functions find and load datasets in IDX, the format of MNIST and Fashion-MNIST.

#pragma once

#include "data/dataset.h"
#include "data/storage/storage.h"

namespace trainerd::inline data {

struct IdxPair {
  Path images;
  Path labels;
};

struct IdxSet {
  Path path;
  std::optional<IdxPair> training;
  std::optional<IdxPair> validation;
};

// This finds the one IDX dataset in or below a folder, and throws BadInput if there are several.
// `data_path` may also be any file of the dataset that is wanted.
std::optional<IdxSet> find_idx_set(const Storage& storage, const Path& data_path);

struct IdxOptions {
  Index classes = 0;    // If it is 0, the training labels decide.
  Index max_bytes = 0;  // The data may take this much memory.
  bool validation_only = false;
  Path mmap_folder{};  // If memory is short, the data is mapped from a copy in this folder.
};

// This reads and checks the whole dataset. It throws BadInput.
Data open_idx_data(const IdxSet& set, const IdxOptions& options);

}  // namespace trainerd::inline data
