#include "daemon/folder/train_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/host.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"

namespace trainerd {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";
constexpr std::string_view kSuffix = ".safetensors";

std::vector<Path> readable_entries(const Path& folder) {
  std::error_code error;
  std::vector<Path> paths = entries_of(folder, error);
  // Taking an unreadable folder for an empty one would start the run afresh.
  if (error && error != std::errc::no_such_file_or_directory &&
      error != std::errc::not_a_directory) {
    throw BadInput("cannot read {}: {}", folder.string(), error.message());
  }
  return paths;
}

[[noreturn]] void refuse_as_unwritable(const Path& path, const std::string& reason) {
  throw BadInput("cannot write to the train folder {}: {}. Choose another --train_dir",
                 path.string(), reason);
}

}  // namespace

TrainFolder::~TrainFolder() {
  if (!lock_) return;
  std::error_code ignored;
  if (has_started_) {
    try {
      write_cluster({}, {});
    } catch (const Failure& failure) {
      log_warning(failure.what());
    }
  } else if (made_folder_) {
    // A job that was refused leaves nothing behind. These fail on a folder that is not empty.
    for (const Path& path : {checkpoints(), lock_path(), path_}) fs::remove(path, ignored);
  }
}

Path TrainFolder::checkpoint(Index step) const {
  return checkpoints() / fmt::format("{}{:09}{}", kPrefix, step, kSuffix);
}

std::vector<Index> TrainFolder::checkpoint_steps() const {
  std::vector<Index> steps;
  for (const Path& path : readable_entries(checkpoints())) {
    const std::string stem = path.stem().string();
    if (!stem.starts_with(kPrefix)) continue;
    const auto step = parse_number<Index>(stem.substr(kPrefix.size()));
    if (step && checkpoint(*step) == path) steps.push_back(*step);
  }
  std::sort(steps.rbegin(), steps.rend());
  return steps;
}

std::optional<SavedRun> TrainFolder::find_run() const {
  std::vector<std::string> faults;
  for (const Index step : checkpoint_steps()) {
    try {
      SavedRun run{checkpoint(step), verify_checkpoint(checkpoint(step))};
      for (const std::string& fault : faults) {
        log_warning(fmt::format("{}. Going back to step {}", fault, step));
      }
      return run;
    } catch (const Failure& failure) {
      faults.emplace_back(failure.what());
    }
  }
  if (faults.empty()) return std::nullopt;
  throw BadInput(
      "the train folder has no whole checkpoint. {}. Restore one, or choose another "
      "--train_dir",
      faults.front());
}

void TrainFolder::check_is_new() const {
  std::error_code ignored;
  if (fs::exists(weights(), ignored)) {
    throw BadInput(
        "{0} has no checkpoint to go with it. To start from those weights, give "
        "--init_weights={0} and another --train_dir",
        weights().string());
  }
  for (const Path& file : {metrics(), flags(), cluster()}) {
    if (!fs::exists(file, ignored)) continue;
    throw BadInput(
        "{} belongs to no checkpoint, and a new run would overwrite it. Move it, or "
        "choose another --train_dir",
        file.string());
  }
}

void TrainFolder::claim() {
  std::error_code error;
  made_folder_ = fs::create_directories(path_, error);
  if (error) refuse_as_unwritable(path_, error.message());
  if (access(path_.c_str(), W_OK | X_OK) != 0) refuse_as_unwritable(path_, system_error_text());
  try {
    lock();
  } catch (const Failure& failure) {
    refuse_as_unwritable(path_, failure.what());
  }
  fs::create_directory(checkpoints(), error);
  if (error) refuse_as_unwritable(checkpoints(), error.message());
  if (access(checkpoints().c_str(), W_OK | X_OK) != 0) {
    refuse_as_unwritable(checkpoints(), system_error_text());
  }
  remove_drafts();
}

void TrainFolder::lock() {
  File file = File::for_appending(lock_path());
  struct flock whole_file {};
  whole_file.l_type = F_WRLCK;
  if (fcntl(file.descriptor(), F_OFD_SETLK, &whole_file) != 0) {
    if (errno == EAGAIN || errno == EACCES) {
      const std::string owner = read_text_if_readable(lock_path()).value_or("");
      throw BadInput(
          "the train folder {} is in use by {}. Stop that job, or choose another "
          "--train_dir",
          path_.string(), owner.empty() ? "another job" : trim(owner));
    }
    log_warning(fmt::format("cannot lock {} ({}). Make sure that no other job uses this folder",
                            lock_path().string(), system_error_text()));
  }
  lock_.emplace(std::move(file));
  lock_->truncate(0);
  lock_->write(fmt::format("process {} on {}\n", getpid(), host_name()));
}

void TrainFolder::remove_drafts() const {
  for (const Path& folder : {path_, checkpoints()}) {
    for (const Path& path : readable_entries(folder)) {
      std::error_code ignored;
      if (AtomicFile::is_draft(path)) fs::remove(path, ignored);
    }
  }
}

void TrainFolder::write_flags(std::string_view text) const { write_atomically(flags(), text); }

void TrainFolder::write_cluster(const std::vector<Member>& workers, const std::vector<Member>& ps) {
  has_started_ = true;
  std::vector<std::string> objects;
  for (const auto& [role, members] : {std::pair("worker", &workers), std::pair("ps", &ps)}) {
    for (Index i = 0; i < std::ssize(*members); ++i) {
      const Member& member = (*members)[i];
      objects.push_back(
          json_object({{"role", role}, {"index", i}, {"host", member.host}, {"pid", member.pid}}));
    }
  }
  write_atomically(cluster(), fmt::format("[{}]\n", join(objects, ",\n ")));
}

void TrainFolder::prune(Index step, Index keep) const {
  if (keep == 0) return;
  // Any that are past `step` were found damaged, and must not crowd out whole ones.
  for (const Index other : checkpoint_steps()) {
    std::error_code ignored;
    if (other <= step && keep-- <= 0) fs::remove(checkpoint(other), ignored);
  }
}

}  // namespace trainerd
