#pragma once

#include <cstdint>
#include <vector>

#include "base/file.h"
#include "base/memory.h"

namespace trainerd {

// An IDX array of unsigned bytes, held in memory.
struct IdxFile {
  Path path;
  std::vector<Index> dims;
  Pages storage;
  bool is_spilled = false;

  std::span<const std::uint8_t> values() const { return storage.as<const std::uint8_t>(); }
  Index offset_of(Index value) const { return 4 + 4 * std::ssize(dims) + value; }
};

// Tells plain from gzipped by content. Throws BadInput for anything but a whole file of at most
// `most_bytes` values. A small file that would take much of that is mapped from an unnamed copy in
// `spill_folder`, whose pages the system can take back.
IdxFile read_idx_file(const Path& path, Index most_bytes, const Path& spill_folder = {});

}  // namespace trainerd
