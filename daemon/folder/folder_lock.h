#pragma once

#include <functional>

#include "base/crew.h"

#include "base/file.h"

namespace trainerd {

// Keeps a second job out of a train folder.
//
// Between hosts a file lock proves little: a mount may not share it, and a server may keep it long
// after its holder has died. So the holder also rewrites the file twice a second, and a lock of
// another host's that has no pulse is taken over.
class FolderLock {
 public:
  // It takes the lock from another process of `job` at once. `replace` puts an empty file in the
  // place of one that somebody may still hold. Throws BadInput if another job runs, or Failure.
  FolderLock(const Path& path, std::uint64_t job, const std::function<void()>& replace);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  // At the job's end, so that the next one need not feel for a pulse.
  void clear();

 private:
  struct Pulse;

  std::shared_ptr<Pulse> pulse_;
  Crew crew_{1};
};

}  // namespace trainerd
