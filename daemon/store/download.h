// Downloads files with the host's libcurl, with resuming and retries.
#pragma once

#include "base/error.h"
#include "base/file.h"

namespace trainerd::store {

// The server has answered that it has no such file.
class NotFound : public Failure {
 public:
  using Failure::Failure;
};

// The server has answered 401 or 403.
class NotAllowed : public Failure {
 public:
  using Failure::Failure;
};

// Appends the rest of the file at `url` to `part`, and retries for as long as that makes progress.
// Throws Failure with a message that ends in `advice`. A bearer `token` goes only to the URL's own
// host, and not to one that it redirects to.
void download(const std::string& url, const Path& part, Index max_bytes, std::string_view advice,
              const std::string& token = "");

// From now on, a download ends with an Error once `condition` holds.
void stop_downloads_when(bool (*condition)());

// Throws Failure if this host cannot download at all.
void check_downloader();

}  // namespace trainerd::store
