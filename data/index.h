#pragma once

#include "data/formats/scan.h"
#include "data/layout.h"
#include "data/peers.h"

namespace trainerd {

struct DataIndex {
  std::vector<Scan> scans;  // For each source.
  Index access_spacing;     // Of the gzipped shards.
};

// A collective. Scans come from a file in `cache_folder` while their sources stay the same. The
// workers share out the rest, and each host keeps the result.
DataIndex build_index(const SharedStorage& storage, const Layout& layout, const Path& cache_folder,
                      const Peers& peers);

}  // namespace trainerd
