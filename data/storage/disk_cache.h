// DiskCache implements --cache_dir: it copies what is read of a dataset to a local disk until it is
// full. Every epoch reads every sample once, so eviction would not raise the hit rate.

#pragma once

#include <functional>
#include <string>

#include "data/storage/storage.h"

namespace trainerd::inline data {

struct DiskCacheOptions {
  Path folder;
  Index max_bytes = 0;
};

// Each file is cached as a sparse file of checksummed chunks. A hole or a torn write reads as a
// miss, and all writers write the same bytes, so processes share the contents without a lock.
class DiskCache {
 public:
  using Fetch = std::function<std::string(Range)>;

  // This evicts other datasets to make room for `wanted_bytes`. It throws BadInput.
  DiskCache(const DiskCacheOptions& options, std::string_view dataset_key, Index wanted_bytes);

  // This calls `fetch` at most once. A cache that fails only makes the read slower.
  std::string read(const Path& file, const FileInfo& info, Range bytes, const Fetch& fetch) const;

 private:
  void make_room(Index wanted_bytes) const;
  bool reserve(Index bytes) const;

  Path root_;
  Path folder_;
  Index max_bytes_;
  mutable std::atomic<bool> is_full_ = false;
};

}  // namespace trainerd::inline data
