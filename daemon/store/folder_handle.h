// A FolderHandle remembers which folder a path led to. So it can tell that a train folder was moved
// or removed, even if another run has since made a new folder of that name.
#pragma once

#include "base/error.h"
#include "base/file.h"

namespace trainerd::store {

class FolderHandle {
 public:
  // The handle keeps the folder open, so that a new folder cannot get its inode number.
  explicit FolderHandle(Path path);

  // Returns false if that is uncertain, as when the path cannot be read.
  bool is_gone() const;

 private:
  Path path_;
  Descriptor folder_;
};

std::string gone_message(const Path& train_dir);

}  // namespace trainerd::store
