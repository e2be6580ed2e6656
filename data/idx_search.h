#pragma once

#include <optional>

#include "base/file.h"

namespace trainerd {

struct IdxPair {
  Path images;
  Path labels;
};

struct IdxSet {
  std::optional<IdxPair> training;
  std::optional<IdxPair> validation;
};

// Finds the one set of IDX files in a folder or its subfolders. Where there are several, `place`
// can name any file of the one that is wanted. Throws BadInput.
IdxSet find_idx_set(const Path& place);

}  // namespace trainerd
