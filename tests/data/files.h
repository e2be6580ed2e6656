// These helpers build data files in memory for the tests of data/.

#pragma once

#include <zlib.h>

#include "data/dataset.h"
#include "tests/support/scratch.h"

namespace trainerd {

inline std::string gzipped(const std::string& bytes) {
  const Scratch scratch;
  const Path path = scratch.path() / "file.gz";
  gzFile file = gzopen(path.c_str(), "wb");
  gzwrite(file, bytes.data(), bytes.size());
  gzclose(file);
  return contents(path);
}

inline std::string with_byte(std::string bytes, std::size_t at, int value) {
  bytes[at] = static_cast<char>(value);
  return bytes;
}

inline StoredImage read_one(const Dataset& dataset, Index index) {
  return dataset.read(std::span(&index, 1))[0];
}

}  // namespace trainerd
