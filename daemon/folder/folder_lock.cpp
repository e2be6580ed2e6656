#include "daemon/folder/folder_lock.h"

#include <fcntl.h>
#include <unistd.h>

#include <thread>

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "base/text.h"

namespace trainerd {
namespace {

using namespace std::chrono_literals;

constexpr auto kPulsePeriod = 500ms;
constexpr double kFeelingSeconds = 3;
constexpr double kFeelingSecondsIfHeld = 15;

// Its lines are the process, the job and a count. The first release wrote only the first.
struct Owner {
  explicit Owner(const Path& path) : text(read_text_if_readable(path).value_or("")) {
    std::vector<std::string> lines = split(text, '\n');
    lines.resize(2);
    process = lines[0];
    job = lines[1];
  }
  bool is_elsewhere() const { return !job.empty() && !process.ends_with(" on " + host_name()); }

  std::string text;
  std::string process;
  std::string job;
};

bool try_lock(const File& file) {
  struct flock whole_file {};
  whole_file.l_type = F_WRLCK;
  // Where there are no locks at all, the pulse must do.
  return fcntl(file.descriptor(), F_OFD_SETLK, &whole_file) == 0 ||
         (errno != EAGAIN && errno != EACCES);
}

// A process of this host that was killed is not waited for, but only if its lock can tell.
bool has_working_lock(const Path& path) {
  const File second = File::for_updating(path);
  return !try_lock(second);
}

[[noreturn]] void refuse(const Path& path, const Owner& owner) {
  throw BadInput(
      "the train folder {} is in use by {}. Stop that job, or choose another --train_dir",
      path.parent_path().string(),
      owner.process.empty() ? "another job" : printable(owner.process));
}

// Returns whether the last owner may still write to the file.
bool await_turn(const File& file, const std::string& job) {
  const Owner first(file.path());
  if (first.job == job) return true;
  bool is_ours = false;
  for (const Stopwatch waited;; std::this_thread::sleep_for(50ms)) {
    is_ours = is_ours || try_lock(file);
    const Owner owner(file.path());
    if (owner.text != first.text && !owner.text.empty()) refuse(file.path(), owner);
    if (is_ours && !owner.is_elsewhere() && (owner.job.empty() || has_working_lock(file.path())))
      return false;
    const bool may_be_stuck = !is_ours && owner.is_elsewhere();
    if (waited.seconds() < (may_be_stuck ? kFeelingSecondsIfHeld : kFeelingSeconds)) continue;
    if (!is_ours && !may_be_stuck) refuse(file.path(), owner);
    log_info(fmt::format("taking the train folder from {}, which shows no sign of life",
                         printable(owner.process)));
    return true;
  }
}

}  // namespace

struct FolderLock::Pulse {
  Pulse(File locked, const std::string& job)
      : file(std::move(locked)),
        name(fmt::format("process {} on {}\n{}\n", getpid(), host_name(), job)) {}

  void beat() {
    const std::string text = fmt::format("{}{}\n", name, ++count);
    file.write_at(0, std::as_bytes(std::span(text)));
    close(dup(file.descriptor()));  // NFS sends what was written at any close.
  }

  void keep_on() {
    while (ended.wait_for(kPulsePeriod) != std::future_status::ready) {
      try {
        const std::lock_guard lock(mutex);
        if (!is_cleared) beat();
      } catch (const Failure&) {
        continue;  // The checkpoints will say what is wrong with the disk.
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
  if (await_turn(*file, name)) {
    replace();
    file.emplace(File::for_updating(path));
    if (!try_lock(*file)) refuse(path, Owner(path));
  }
  file->truncate(0);
  pulse_ = std::make_shared<Pulse>(std::move(*file), name);
  pulse_->beat();
  std::ignore = crew_.start([pulse = pulse_] { pulse->keep_on(); });
}

FolderLock::~FolderLock() { pulse_->end.set_value(); }

void FolderLock::clear() {
  const std::lock_guard lock(pulse_->mutex);
  pulse_->is_cleared = true;
  pulse_->file.truncate(0);
}

}  // namespace trainerd
