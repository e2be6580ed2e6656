#pragma once

#include "base/file.h"

namespace trainerd {

// Writes the pieces to an empty file, and a large one past the page cache where the file system
// allows. Filling the cache would take a core from the training, and evict its data.
void write_past_cache(File& file, std::span<const std::span<const std::byte>> pieces);

}  // namespace trainerd
