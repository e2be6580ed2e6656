#pragma once

#include <functional>
#include <string>

#include "data/storage/storage.h"

namespace trainerd {

struct DiskCacheOptions {
  Path folder;
  Index most_bytes = 0;
};

// A local copy of whatever is read of one data set, until it is full. Every epoch reads everything
// once, so what came first is as good to keep as any.
//
// A file's copy is a sparse file of chunks, each with a checksum. A hole or a torn write reads as a
// miss, and writers agree on the bytes, so processes share a cache with no lock on its contents.
class DiskCache {
 public:
  using Fetch = std::function<std::string(Range)>;

  // Makes room for `wanted_bytes` at the cost of other data sets. Throws BadInput.
  DiskCache(const DiskCacheOptions& options, std::string_view data_set, Index wanted_bytes);

  // Calls `fetch` once at most. A cache that cannot be read or written is only slower.
  std::string read(const Path& file, const Stamp& stamp, Range bytes, const Fetch& fetch) const;

 private:
  void make_room(Index wanted_bytes) const;
  bool reserve(Index bytes) const;

  Path root_;
  Path folder_;
  Index most_bytes_;
  mutable std::atomic<bool> is_full_ = false;
};

}  // namespace trainerd
