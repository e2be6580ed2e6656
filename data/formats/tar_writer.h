#pragma once

#include <memory>

#include "base/file.h"

struct archive;

namespace trainerd {

// The same members give the same bytes. Every error is a Failure.
class TarWriter {
 public:
  explicit TarWriter(const Path& path);

  void add(const std::string& name, std::string_view content);
  Index size() const;
  // Returns once it is on disk.
  void finish();

 private:
  void require(bool has_worked) const;

  File file_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

}  // namespace trainerd
