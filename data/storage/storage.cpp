#include "data/storage/storage.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/nfs.h"
#include "base/text.h"

namespace trainerd::inline data {
namespace {

constexpr int kShortRead = -1;  // This code cannot collide with an errno value.
constexpr double kMaxRetrySeconds = 60;
constexpr double kWarningSeconds = 30;
constexpr double kStopSeconds = 2;  // A stop request waits this long for a blocked call.

// ENOENT counts as transient, because a restarting server may report it for a file that exists.
bool is_transient(int error) {
  return error != EACCES && error != EPERM && error != EISDIR && error != ENOTDIR &&
         error != ELOOP && error != ENAMETOOLONG;
}

bool means_not_found(int error) {
  return error == ENOENT || error == ENOTDIR || error == ENAMETOOLONG || error == ELOOP;
}

// Without O_NONBLOCK, opening a stray named pipe would wait for a writer.
Descriptor open_file(const Path& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

int pread_fully(const Descriptor& file, Index offset, std::string& bytes) {
  for (Index filled = 0; filled < std::ssize(bytes);) {
    const ssize_t count =
        pread(file.number(), &bytes[filled], bytes.size() - filled, offset + filled);
    if (count == 0) return kShortRead;
    if (count < 0 && errno != EINTR) return errno;
    if (count > 0) filled += count;
  }
  return 0;
}

}  // namespace

template <class Attempt>
void Storage::retry(const Path& path, const Attempt& attempt) const {
  std::unique_lock lock(mutex_);
  const auto call = calls_.insert(calls_.end(), {&path});
  lock.unlock();
  const auto unlist = [&](const Call* /*call*/) {
    lock.lock();
    calls_.erase(call);
  };
  const std::unique_ptr<const Call, decltype(unlist)> unlist_on_exit(&*call, unlist);

  const double retry_seconds = std::min(kMaxRetrySeconds, options_.timeout_seconds / 2);
  const Stopwatch stopwatch;
  double pause = 0.002;
  for (int attempts = 1;; ++attempts, pause = std::min(2 * pause, 2.0)) {
    const int error = attempt();
    if (error == 0) return;
    const std::string reason =
        error == kShortRead ? "unexpected end of file" : std::generic_category().message(error);
    if (!is_transient(error)) throw BadInput("cannot read {}: {}", path.string(), reason);
    if (stopwatch.seconds() + pause > retry_seconds) {
      throw Failure("cannot read {}: {} (after {}). Check the disk or the file server",
                    path.string(), reason, count_of(attempts, "attempt"));
    }
    std::this_thread::sleep_for(std::chrono::duration<double>(pause));
  }
}

std::optional<FileInfo> Storage::stat(const Path& path) const {
  std::optional<FileInfo> info;
  retry(path, [&] {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) return means_not_found(errno) ? 0 : errno;
    info = {status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec,
            S_ISDIR(status.st_mode)};
    return 0;
  });
  return info;
}

std::optional<FileInfo> Storage::stat_now(const Path& path) const {
  retry(path, [&] {
    revalidate_entry(path);
    return 0;
  });
  if (std::optional<FileInfo> info = stat(path)) return info;
  retry(path, [&] {
    revalidate(path);
    return 0;
  });
  return stat(path);
}

std::vector<FolderEntry> Storage::list(const Path& folder, std::size_t max_entries) const {
  std::vector<std::pair<std::string, int>> found;
  retry(folder, [&] {
    found.clear();
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(opendir(folder.c_str()), closedir);
    if (!stream) return errno;
    while (found.size() < max_entries) {
      errno = 0;
      const dirent* entry = readdir(stream.get());
      if (entry == nullptr) return errno;
      if (!is_junk_name(entry->d_name)) found.emplace_back(entry->d_name, entry->d_type);
    }
    return 0;
  });
  std::sort(found.begin(), found.end());
  std::vector<FolderEntry> entries;
  for (auto& [name, type] : found) {
    if (type == DT_LNK || type == DT_UNKNOWN) {
      type = stat(folder / name).value_or(FileInfo()).is_folder ? DT_DIR : DT_REG;
    }
    if (type == DT_DIR || type == DT_REG) entries.push_back({std::move(name), type == DT_DIR});
  }
  return entries;
}

std::string Storage::read(const Path& path, Range bytes) const {
  std::string content(bytes.size(), '\0');
  retry(path, [&] {
    const Descriptor file = open_file(path);
    return file.number() < 0 ? errno : pread_fully(file, bytes.begin, content);
  });
  return content;
}

std::optional<std::string> Storage::read_start(const Path& path, Index max_bytes) const {
  std::optional<std::string> content;
  retry(path, [&] {
    content.reset();
    const Descriptor file = open_file(path);
    if (file.number() < 0) return means_not_found(errno) ? 0 : errno;
    struct stat status {};
    if (fstat(file.number(), &status) != 0) return errno;
    if (!S_ISREG(status.st_mode)) return 0;
    return pread_fully(file, 0, content.emplace(std::min<Index>(status.st_size, max_bytes), '\0'));
  });
  return content;
}

void Storage::check_for_hang() const {
  const std::lock_guard lock(mutex_);
  if (calls_.empty()) return;
  Call& oldest = calls_.front();
  const double seconds = oldest.age.seconds();
  const std::string state =
      fmt::format("{} has not answered for {:.0f} s", oldest.path->string(), seconds);
  if (seconds > options_.timeout_seconds) {
    throw Failure("{}. Is its mount hung? To wait longer, raise --read_timeout_secs", state);
  }
  if (seconds > kStopSeconds && stop_was_requested()) {
    throw Error(ExitStatus::stopped, fmt::format("stopped on request, while {}", state));
  }
  if (seconds > kWarningSeconds && !std::exchange(oldest.was_logged, true)) {
    log_warning_from_any_rank(fmt::format("{}. Still waiting", state));
  }
}

bool is_junk_name(std::string_view name) {
  const std::string lower = lower_case(name);
  return lower.starts_with('.') || lower.starts_with("~$") ||
         is_among(lower, {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "lost+found",
                          "$recycle.bin", "icon\r"});
}

}  // namespace trainerd::inline data
