// The index lists the location and label of every image, so that samples can be read in any order.

#pragma once

#include "data/discovery/open.h"
#include "data/discovery/source.h"

namespace trainerd::inline data {

struct DataIndex {
  std::vector<ScannedSource> parts;
  Index access_spacing = 0;  // Gzipped shards have access points this many bytes apart.
};

// All workers must call this together. They reuse the scans in `cache_file` whose sources are
// unchanged, divide the other sources among themselves, and cache the result on each host.
DataIndex build_index(const SharedStorage& storage, const Path& root, const Sources& sources,
                      const Path& cache_file, const Peers& peers);

// This assigns each record to a split and a class, and writes the account. It throws BadInput.
Data assemble(const SharedStorage& storage, Reading reading, const DataOptions& options);

}  // namespace trainerd::inline data
