// This file finds where the members of a zip archive lie, so that they can be read in any order.
#pragma once

#include <map>
#include <string>

#include "base/file.h"

namespace trainerd::inline models {

struct ZipMember {
  Range bytes;  // They count from the start of the file. The range is empty if they are compressed.
  bool is_compressed = false;
};

// Returns the members by their paths. It throws a BadInput whose message is only the reason.
std::map<std::string, ZipMember> index_zip(const File& file);

}  // namespace trainerd::inline models
