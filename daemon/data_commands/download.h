#pragma once

#include <string>

#include "base/file.h"

namespace trainerd {

// Appends what `part` lacks of the file at `url`, and tries again while that makes progress. Throws
// Failure, with the `advice`.
void download(const std::string& url, const Path& part, Index most_bytes, std::string_view advice);

// Throws Failure if this host cannot download at all.
void check_downloader();

}  // namespace trainerd
