#pragma once

#include <string>

#include "base/file.h"

namespace trainerd {

// Appends what `part` lacks of the file at `url`, and tries again while that makes progress. Throws
// Failure.
void download(const std::string& url, const Path& part, Index most_bytes);

}  // namespace trainerd
