// Storage reads from a file system that may be slow, flaky or hung, as NFS can be. It retries
// transient errors with back-off and a new file descriptor.

#pragma once

#include <future>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "base/stopwatch.h"

namespace trainerd::inline data {

// Comparing two of these shows whether a file or folder has changed.
struct FileInfo {
  Index size = 0;
  Index modified_nanoseconds = 0;
  bool is_folder = false;

  bool operator==(const FileInfo&) const = default;
};

struct FolderEntry {
  std::string name;
  bool is_folder;
};

struct StorageOptions {
  double timeout_seconds = 600;
  bool (*stop_was_requested)() = [] { return false; };
};

// Any thread may call these methods, but a call on a hung mount never returns. Run them on a
// ThreadPool, and wait for the result with `await`, which enforces the timeout.
class Storage {
 public:
  explicit Storage(const StorageOptions& options) : options_(options) {}

  // The result is empty if the file does not exist. All methods follow symbolic links.
  std::optional<FileInfo> stat(const Path& path) const;
  // This one asks the file server, even if this host has the answer in its cache.
  std::optional<FileInfo> stat_now(const Path& path) const;
  // The entries are sorted by name, and those that match is_junk_name() are omitted.
  // With `max_entries`, the listing stops there, which is enough to see what a huge folder holds.
  std::vector<FolderEntry> list(const Path& folder, std::size_t max_entries = SIZE_MAX) const;

  // The range must exist, so a short read counts as an I/O error.
  std::string read(const Path& path, Range bytes) const;
  // This reads up to `max_bytes`. The result is empty if the file does not exist.
  std::optional<std::string> read_start(const Path& path, Index max_bytes) const;

  // This throws a Failure that names the path once any call has exceeded the timeout.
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
  struct Call {
    const Path* path;
    Stopwatch age{};
    bool was_logged = false;
  };

  template <class Attempt>
  void retry(const Path& path, const Attempt& attempt) const;

  StorageOptions options_;
  mutable std::mutex mutex_;
  mutable std::list<Call> calls_;  // These are the calls in progress, oldest first.
};

using SharedStorage = std::shared_ptr<const Storage>;

// This matches hidden files and what desktops leave behind, such as __MACOSX and Thumbs.db.
bool is_junk_name(std::string_view name);

}  // namespace trainerd::inline data
