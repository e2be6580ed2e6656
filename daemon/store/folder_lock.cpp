#include "daemon/store/folder_lock.h"

#include <fcntl.h>
#include <unistd.h>

#include <sstream>
#include <thread>

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "base/nfs.h"
#include "base/stopwatch.h"
#include "base/text.h"

namespace trainerd::store {
namespace {

using namespace std::chrono_literals;

constexpr auto kHeartbeatPeriod = 500ms;
constexpr double kSilenceSeconds = 3;
constexpr double kSilenceSecondsIfLocked = 15;

// An NFS client that has a file open for writing trusts the pages that it has cached, and would
// miss another host's heartbeat. So they are dropped first.
std::string read_uncached(const Path& path) {
  revalidate(path);
  if (const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC)); file)
    posix_fadvise(file.number(), 0, 0, POSIX_FADV_DONTNEED);
  return read_text_if_readable(path).value_or("");
}

// The lock file's lines name the process, the job and a count. The first release wrote only one.
struct Owner {
  explicit Owner(const Path& path) : text(read_uncached(path)) {
    std::istringstream lines(text);
    std::getline(std::getline(lines, process), job);
  }
  bool is_on_other_host() const { return !job.empty() && !process.ends_with(" on " + host_name()); }

  std::string text;
  std::string process;
  std::string job;
};

bool try_lock(const File& file) {
  struct flock whole_file {};
  whole_file.l_type = F_WRLCK;
  // On a file system without locks, the heartbeat alone decides.
  return fcntl(file.descriptor(), F_OFD_SETLK, &whole_file) == 0 ||
         (errno != EAGAIN && errno != EACCES);
}

// Where locks work, getting the lock proves that a process on this host has died.
bool has_working_lock(const Path& path) { return !try_lock(File::for_updating(path)); }

[[noreturn]] void refuse(const Path& path, const Owner& owner) {
  throw BadInput(
      "the train folder {} is in use by {}. Stop that job, or choose another --train_dir",
      path.parent_path().string(),
      owner.process.empty() ? "another job" : printable(owner.process));
}

// Returns whether the last owner may still write to the file.
bool wait_for_owner(const File& file, const std::string& job) {
  const Owner first(file.path());
  if (first.job == job) return true;
  bool has_lock = false;
  for (const Stopwatch waited;; std::this_thread::sleep_for(50ms)) {
    has_lock = has_lock || try_lock(file);
    const Owner owner(file.path());
    if (owner.text != first.text && !owner.text.empty()) refuse(file.path(), owner);
    if (has_lock && !owner.is_on_other_host() &&
        (owner.job.empty() || has_working_lock(file.path())))
      return false;
    const bool may_be_stuck = !has_lock && owner.is_on_other_host();
    if (waited.seconds() < (may_be_stuck ? kSilenceSecondsIfLocked : kSilenceSeconds)) continue;
    if (!has_lock && !may_be_stuck) refuse(file.path(), owner);
    log_info(fmt::format("taking the train folder from {}, which shows no sign of life",
                         printable(owner.process)));
    return true;
  }
}

}  // namespace

struct FolderLock::Heartbeat {
  Heartbeat(File locked, const std::string& job)
      : file(std::move(locked)),
        name(fmt::format("process {} on {}\n{}\n", getpid(), host_name(), job)) {}

  void beat() {
    const std::string text = fmt::format("{}{}\n", name, ++count);
    file.write_at(0, std::as_bytes(std::span(text)));
    close(dup(file.descriptor()));  // Any close makes NFS flush the write.
  }

  void run() {
    while (ended.wait_for(kHeartbeatPeriod) != std::future_status::ready) {
      try {
        const std::lock_guard lock(mutex);
        if (!is_cleared) beat();
      } catch (const Failure&) {
        continue;  // The next checkpoint reports the problem with the disk.
      }
    }
  }

  File file;
  std::string name;
  Index count = 0;
  std::mutex mutex;
  bool is_cleared = false;
  std::promise<void> end;
  std::future<void> ended = end.get_future();
};

FolderLock::FolderLock(const Path& path, std::uint64_t job, const std::function<void()>& replace) {
  const std::string name = fmt::format("job {:x}", job);
  std::optional<File> file(File::for_updating(path));
  if (wait_for_owner(*file, name)) {
    replace();
    file.emplace(File::for_updating(path));
    if (!try_lock(*file)) refuse(path, Owner(path));
  }
  file->truncate(0);
  heartbeat_ = std::make_shared<Heartbeat>(std::move(*file), name);
  heartbeat_->beat();
  std::ignore = pool_.start([heartbeat = heartbeat_] { heartbeat->run(); });
}

FolderLock::~FolderLock() { heartbeat_->end.set_value(); }

void FolderLock::clear() {
  const std::lock_guard lock(heartbeat_->mutex);
  heartbeat_->is_cleared = true;
  heartbeat_->file.truncate(0);
}

}  // namespace trainerd::store
