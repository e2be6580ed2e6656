#include "data/storage/storage.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <list>
#include <thread>
#include <utility>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "base/text.h"

namespace trainerd {
namespace {

constexpr int kShortRead = -1;  // Beside the values of errno.
constexpr double kMostRetrySeconds = 60;
constexpr double kWarningSeconds = 30;
constexpr double kStopSeconds = 2;  // A request to stop waits this long for a call.

// ENOENT is among them where the file is known to be there: a server that restarts may say so.
bool may_pass(int error) {
  return error != EACCES && error != EPERM && error != EISDIR && error != ENOTDIR &&
         error != ELOOP && error != ENAMETOOLONG;
}

bool is_absence(int error) {
  return error == ENOENT || error == ENOTDIR || error == ENAMETOOLONG || error == ELOOP;
}

// Without O_NONBLOCK, opening a stray named pipe would wait for a writer.
Descriptor open_file(const Path& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

int fill(const Descriptor& file, Index offset, std::string& bytes) {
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

// The calls that are under way, oldest first.
class Storage::Calls {
 public:
  struct Call {
    const Path* path;
    Stopwatch age{};
    bool was_named = false;
  };

  class Entry {
   public:
    Entry(Calls& calls, const Path& path) : calls_(calls) {
      const std::lock_guard lock(calls.mutex);
      place_ = calls.open.insert(calls.open.end(), {&path});
    }
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() {
      const std::lock_guard lock(calls_.mutex);
      calls_.open.erase(place_);
    }

   private:
    Calls& calls_;
    std::list<Call>::iterator place_;
  };

  std::mutex mutex;
  std::list<Call> open;
};

Storage::Storage(const StorageOptions& options)
    : options_(options), calls_(std::make_unique<Calls>()) {}
Storage::~Storage() = default;

template <class Attempt>
void Storage::persist(const Path& path, const Attempt& attempt) const {
  const Calls::Entry entry(*calls_, path);
  const double patience = std::min(kMostRetrySeconds, options_.timeout_seconds / 2);
  const Stopwatch stopwatch;
  double pause = 0.002;
  for (int attempts = 1;; ++attempts, pause = std::min(2 * pause, 2.0)) {
    const int error = attempt();
    if (error == 0) return;
    const std::string reason =
        error == kShortRead ? "it ends early" : std::generic_category().message(error);
    if (!may_pass(error)) throw BadInput("cannot read {}: {}", path.string(), reason);
    if (stopwatch.seconds() + pause > patience) {
      throw Failure("cannot read {}: {}, in each of {}. Check the disk or its server",
                    path.string(), reason, count_of(attempts, "attempt"));
    }
    std::this_thread::sleep_for(std::chrono::duration<double>(pause));
  }
}

std::optional<Stamp> Storage::stamp(const Path& path) const {
  std::optional<Stamp> stamp;
  persist(path, [&] {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) return is_absence(errno) ? 0 : errno;
    stamp = {status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec,
             S_ISDIR(status.st_mode)};
    return 0;
  });
  return stamp;
}

std::vector<FolderEntry> Storage::list(const Path& folder) const {
  std::vector<std::pair<std::string, int>> found;
  persist(folder, [&] {
    found.clear();
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(opendir(folder.c_str()), closedir);
    if (!stream) return errno;
    while (true) {
      errno = 0;
      const dirent* entry = readdir(stream.get());
      if (entry == nullptr) return errno;
      if (!is_litter(entry->d_name)) found.emplace_back(entry->d_name, entry->d_type);
    }
  });
  std::sort(found.begin(), found.end());
  std::vector<FolderEntry> entries;
  for (auto& [name, type] : found) {
    if (type == DT_LNK || type == DT_UNKNOWN) {
      type = stamp(folder / name).value_or(Stamp()).is_folder ? DT_DIR : DT_REG;
    }
    if (type == DT_DIR || type == DT_REG) entries.push_back({std::move(name), type == DT_DIR});
  }
  return entries;
}

std::string Storage::read(const Path& path, Range bytes) const {
  std::string content(bytes.size(), '\0');
  persist(path, [&] {
    const Descriptor file = open_file(path);
    return file.number() < 0 ? errno : fill(file, bytes.begin, content);
  });
  return content;
}

std::optional<std::string> Storage::read_start(const Path& path, Index most_bytes) const {
  std::optional<std::string> content;
  persist(path, [&] {
    content.reset();
    const Descriptor file = open_file(path);
    if (file.number() < 0) return is_absence(errno) ? 0 : errno;
    struct stat status {};
    if (fstat(file.number(), &status) != 0) return errno;
    if (!S_ISREG(status.st_mode)) return 0;
    return fill(file, 0, content.emplace(std::min<Index>(status.st_size, most_bytes), '\0'));
  });
  return content;
}

void Storage::check_for_hang() const {
  const std::lock_guard lock(calls_->mutex);
  if (calls_->open.empty()) return;
  Calls::Call& oldest = calls_->open.front();
  const double seconds = oldest.age.seconds();
  const std::string state =
      fmt::format("{} has not answered for {:.0f} s", oldest.path->string(), seconds);
  if (seconds > options_.timeout_seconds) {
    throw Failure("{}. Is its mount hung? --read_timeout_secs sets how long to wait", state);
  }
  if (seconds > kStopSeconds && stop_was_requested()) {
    throw Error(ExitStatus::stopped, fmt::format("stopped on request, while {}", state));
  }
  if (seconds > kWarningSeconds && !std::exchange(oldest.was_named, true)) {
    log_warning_from_any_rank(fmt::format("{}. Still waiting", state));
  }
}

bool is_litter(std::string_view name) {
  const std::string lower = lower_case(name);
  return lower.starts_with('.') || lower.starts_with("~$") || lower == "__macosx" ||
         lower == "thumbs.db" || lower == "desktop.ini" || lower == "@eadir" ||
         lower == "lost+found" || lower == "$recycle.bin" || lower == "icon\r";
}

}  // namespace trainerd
