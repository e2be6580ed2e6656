#pragma once

#include <optional>

#include "data/storage/storage.h"

namespace trainerd {

struct IdxPair {
  Path images;
  Path labels;
};

struct IdxSet {
  Path place;
  std::optional<IdxPair> training;
  std::optional<IdxPair> validation;
};

// Finds the one set of IDX files in a folder or its subfolders. Where there are several, `place`
// can name any file of the one that is wanted. Throws BadInput.
std::optional<IdxSet> find_idx_set(const Storage& storage, const Path& place);

}  // namespace trainerd
