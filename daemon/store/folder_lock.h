// Keeps a second job out of a train folder. A file lock alone is unreliable between hosts: a mount
// may not share it, and an NFS server may keep it long after its holder has died. So the holder
// also rewrites the file as a heartbeat, and another host's lock without a heartbeat is taken over.
#pragma once

#include "base/file.h"
#include "base/thread_pool.h"

namespace trainerd::store {

class FolderLock {
 public:
  // Takes the lock at once from another process of the same `job`. `replace` must put an empty file
  // in place of one that may still be held. Throws BadInput if another job is running, or Failure.
  FolderLock(const Path& path, std::uint64_t job, const std::function<void()>& replace);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  // Call this when the job ends, so that the next job need not wait for a heartbeat.
  void clear();

 private:
  struct Heartbeat;

  std::shared_ptr<Heartbeat> heartbeat_;
  ThreadPool pool_{1};  // Unlike std::jthread, it can abandon a thread that a hung mount blocks.
};

}  // namespace trainerd::store
