#pragma once

#include <future>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/file.h"

namespace trainerd {

// Tells whether a file or a folder has changed.
struct Stamp {
  Index size = 0;
  Index modified_nanoseconds = 0;
  bool is_folder = false;

  bool operator==(const Stamp&) const = default;
};

struct FolderEntry {
  std::string name;
  bool is_folder;
};

struct StorageOptions {
  double timeout_seconds = 600;
  bool (*stop_was_requested)() = [] { return false; };
};

// Reads from a file system that may be slow, flaky or hung, as NFS is. What may pass is tried again
// with back-off and a fresh descriptor. Any thread may call it, but a call may never return, so the
// calls belong on a Crew, with `await` on the thread that needs the result.
class Storage {
 public:
  explicit Storage(const StorageOptions& options);
  ~Storage();

  // Nothing if there is no such file. These follow symbolic links.
  std::optional<Stamp> stamp(const Path& path) const;
  // In name order, without hidden entries and what desktops and archivers leave behind.
  std::vector<FolderEntry> list(const Path& folder) const;

  // The bytes must be there: a short read is an error of the storage.
  std::string read(const Path& path, Range bytes) const;
  // A file's first bytes, and all of a shorter one. Nothing if there is no such file.
  std::optional<std::string> read_start(const Path& path, Index most_bytes) const;

  // Throws Failure, with the path, once any call has taken longer than the timeout.
  void check_for_hang() const;
  bool stop_was_requested() const { return options_.stop_was_requested(); }

  template <class Future>
  decltype(auto) await(Future&& future) const {
    while (future.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
      check_for_hang();
    }
    return future.get();
  }

 private:
  class Calls;

  template <class Attempt>
  void persist(const Path& path, const Attempt& attempt) const;

  StorageOptions options_;
  std::unique_ptr<Calls> calls_;
};

using SharedStorage = std::shared_ptr<const Storage>;

// Such as .DS_Store, __MACOSX and Thumbs.db.
bool is_litter(std::string_view name);

}  // namespace trainerd
