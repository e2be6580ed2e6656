// This header reads one IDX file, plain or gzipped, into an array of unsigned bytes.

#pragma once

#include <cstdint>
#include <vector>

#include "base/file.h"
#include "base/memory.h"

namespace trainerd::inline data {

struct IdxFile {
  Path path;
  std::vector<Index> dims;
  Pages storage;
  bool is_mapped = false;

  std::span<const std::uint8_t> values() const { return storage.as<const std::uint8_t>(); }
  Index offset_of(Index value) const { return 4 + 4 * std::ssize(dims) + value; }
};

// This throws BadInput if the file is damaged or needs more than `max_bytes` of memory. A small
// file that would take much of that is mapped from a temporary copy in `mmap_folder`, so that a
// memory limit evicts its pages instead of killing the process.
IdxFile read_idx_file(const Path& path, Index max_bytes, const Path& mmap_folder = {});

}  // namespace trainerd::inline data
