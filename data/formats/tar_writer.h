// TarWriter writes reproducible tar files: equal members give equal bytes. It throws Failure.

#pragma once

#include <memory>

#include "base/file.h"

struct archive;

namespace trainerd::inline data {

class TarWriter {
 public:
  explicit TarWriter(const Path& path);

  void add(const std::string& name, std::string_view content);
  Index size() const;
  // This returns once the archive is synced to disk.
  void finish();

 private:
  void check(bool succeeded) const;

  File file_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

}  // namespace trainerd::inline data
