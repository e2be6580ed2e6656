#pragma once

#include "data/dataset.h"
#include "data/formats/idx_search.h"

namespace trainerd {

struct IdxOptions {
  Index classes = 0;     // 0 takes the number from the training labels.
  Index most_bytes = 0;  // IDX data is held in memory.
  bool validation_only = false;
  Path spill_folder{};  // Where it may lie instead when memory is short.
};

// Reads and checks all of an MNIST-style data set. Throws BadInput.
Data open_idx_data(const IdxSet& set, const IdxOptions& options);

}  // namespace trainerd
