// This file is linked into a second trainerd, which then suffers faults at chosen points of its
// real training loop. A point is the start of a phase, a wait for the other workers, or a write.
//
// $FAULT_FOLDER/plan has a line "WORKER:ACTION:COUNT:POINT" for each fault. The fault strikes once
// in the whole job, when that worker (or "any") reaches the point for the COUNTth time since the
// fault before it. The file "fired-N" then appears, and "fired-N.pid" links to the process id.
// While the file "full" exists, writes to $FAULT_FOLDER/run fail. Hard links fail if "no-links"
// exists.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <mutex>

#include "base/file.h"
#include "base/host.h"
#include "base/text.h"
#include "comm/activity.h"
#include "daemon/launch/assignment.h"

namespace trainerd {
namespace {

class FaultPlan {
 public:
  FaultPlan() {
    if (folder_.empty()) return;
    const auto role = launch::RoleAssignment::of_this_process();
    const std::string own = !role                  ? environment("FAULT_WORKER").value_or("")
                            : role->identity.is_ps ? "ps"
                                                   : std::to_string(role->identity.index);
    for (const std::string& line :
         split(read_text_if_readable(folder_ / "plan").value_or(""), '\n')) {
      const std::vector<std::string> cells = split(line, ':');
      if (cells.size() != 4) continue;
      const bool is_ours = cells[0] == own || (cells[0] == "any" && own != "ps");
      faults_.push_back(
          {cells[1], is_ours ? cells[3] : "", parse_number<int>(cells[2]).value_or(1)});
    }
  }

  bool has(const std::string& file) const {
    return !folder_.empty() && access((folder_ / file).c_str(), F_OK) == 0;
  }

  bool is_on_full_disk(int descriptor) const {
    if (!has("full")) return false;
    std::error_code ignored;
    const Path file = read_symlink(Path("/proc/self/fd") / std::to_string(descriptor), ignored);
    // The lock's heartbeat overwrites bytes that the file has already.
    return file.native().starts_with((folder_ / "run/").native()) && file.filename() != ".lock";
  }

  void reach(const std::string& point) {
    const std::lock_guard lock(mutex_);
    for (std::size_t i = 0; i < faults_.size(); ++i) {
      Fault& fault = faults_[i];
      if (fault.point != point || (i > 0 && !has(fmt::format("fired-{}", i - 1)))) continue;
      if (--fault.count == 0 && create(fmt::format("fired-{}", i))) return strike(fault.action);
    }
  }

 private:
  struct Fault {
    std::string action;
    std::string point;
    int count;
  };

  bool create(const std::string& file) const {
    return symlink(std::to_string(getpid()).c_str(), (folder_ / (file + ".pid")).c_str()) == 0 &&
           Descriptor(open((folder_ / file).c_str(), O_WRONLY | O_CREAT, 0600));
  }

  void strike(const std::string& action) const {
    if (action == "full") {
      create("full");
    } else if (action == "hang") {
      // Only this thread stops, so the process still sends heartbeats.
      while (true) pause();
    } else {
      kill(getpid(), action == "kill" ? SIGKILL : action == "freeze" ? SIGSTOP : SIGTERM);
    }
  }

  Path folder_ = environment("FAULT_FOLDER").value_or("");
  std::mutex mutex_;
  std::vector<Fault> faults_;
};

// It is never destroyed, because other threads may still write while the program ends.
FaultPlan& fault_plan() {
  static auto* const plan = new FaultPlan();
  return *plan;
}

[[maybe_unused]] const bool kIsObserving = [] {
  Activity::observer = [](const char* doing, bool waits) {
    fault_plan().reach(waits ? fmt::format("wait after {}", doing) : doing);
  };
  return true;
}();

// A file's name without its numbers and its extension names the point, as in "before step".
template <class Call>
int around(std::string_view name, const Call& call) {
  const std::string kind(name.substr(0, name.find_first_of("-.")));
  fault_plan().reach("before " + kind);
  const int result = static_cast<int>(call());
  const int error = errno;
  fault_plan().reach("after " + kind);
  errno = error;
  return result;
}

}  // namespace
}  // namespace trainerd

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved.
extern "C" int rename(const char* from, const char* to) noexcept {
  const auto call = [&] { return renameat(AT_FDCWD, from, AT_FDCWD, to); };
  const trainerd::Path target = to;
  const bool is_draft = target.parent_path().filename().native().starts_with("drafts-");
  return is_draft ? call() : trainerd::around(target.filename().native(), call);
}

extern "C" int link(const char* from, const char* to) noexcept {
  if (trainerd::fault_plan().has("no-links")) {
    errno = EOPNOTSUPP;
    return -1;
  }
  return trainerd::around(trainerd::Path(to).filename().native(),
                          [&] { return linkat(AT_FDCWD, from, AT_FDCWD, to, 0); });
}

extern "C" ssize_t write(int descriptor, const void* bytes, size_t count) {
  const auto call = [&]() -> ssize_t {
    if (!trainerd::fault_plan().is_on_full_disk(descriptor))
      return syscall(SYS_write, descriptor, bytes, count);
    errno = ENOSPC;
    return -1;
  };
  constexpr std::string_view kRecord = R"({"event": ")";
  const std::string_view text(static_cast<const char*>(bytes), count);
  if (!text.starts_with(kRecord)) return call();
  const std::string_view event = text.substr(kRecord.size());
  return trainerd::around(fmt::format("logging {}", event.substr(0, event.find('"'))), call);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
