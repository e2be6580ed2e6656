#include "daemon/store/train_folder.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/json.h"
#include "base/log.h"
#include "base/nfs.h"
#include "base/text.h"
#include "daemon/store/job_mark.h"

namespace trainerd::store {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";
constexpr std::string_view kDrafts = "drafts-";

std::vector<Path> readable_entries(const Path& folder) {
  revalidate(folder);
  std::error_code error;
  std::vector<Path> paths = entries_of(folder, error);
  // Taking an unreadable folder for an empty one would start the run afresh.
  if (error && error != std::errc::no_such_file_or_directory &&
      error != std::errc::not_a_directory) {
    throw BadInput("cannot read {}: {}", folder.string(), error.message());
  }
  return paths;
}

[[noreturn]] void throw_unwritable(const Path& path, const std::string& reason) {
  throw BadInput("cannot write to the train folder {}: {}. Choose another --train_dir",
                 path.string(), reason);
}

ino_t inode_of(const Path& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

}  // namespace

Path TrainFolder::checkpoint(Index step) const {
  return checkpoints() / fmt::format("{}{:09}.safetensors", kPrefix, step);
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

std::string TrainFolder::hint() const {
  for (const Path& entry : entries_of(path_)) {
    std::error_code ignored;
    if (fs::exists(TrainFolder(entry).metrics(), ignored))
      return fmt::format(". Did you mean {}?", entry.string());
  }
  return "";
}

std::optional<SavedRun> TrainFolder::find_run() const {
  constexpr int kMaxListings = 100;
  std::vector<std::string> errors;
  std::vector<Index> steps = checkpoint_steps();
  for (int listings = 1; errors.size() < steps.size();) {
    const Index step = steps[errors.size()];
    try {
      const auto file = std::make_shared<SafetensorsReader>(open_checkpoint(checkpoint(step)));
      if (!lock_) protect_from_removal(file->file());
      SavedRun run{checkpoint(step), verify_checkpoint(*file), file};
      for (const std::string& error : errors)
        log_warning(fmt::format("{}. Going back to step {}", error, step));
      return run;
    } catch (const Failure& failure) {
      errors.emplace_back(failure.what());
    }
    // A running job may have pruned that checkpoint after writing a newer one.
    if (auto now = checkpoint_steps(); now != steps && ++listings <= kMaxListings) {
      steps = std::move(now);
      errors.clear();
    }
  }
  if (errors.empty()) return std::nullopt;
  throw BadInput(
      "the train folder has no whole checkpoint. {}. Restore one, or choose another --train_dir",
      errors.front());
}

std::shared_ptr<SafetensorsReader> TrainFolder::open_best_weights() const {
  constexpr int kMaxAttempts = 10;
  for (int attempt = 1;; ++attempt) {
    try {
      revalidate(best_weights());
      auto file = std::make_shared<SafetensorsReader>(best_weights());
      protect_from_removal(file->file());
      return file;
    } catch (const Failure&) {
      if (attempt == kMaxAttempts) throw;  // A running job may just have replaced the file.
    }
  }
}

void TrainFolder::check_is_new() const {
  std::error_code ignored;
  if (fs::exists(weights(), ignored)) {
    throw BadInput(
        "{0} has no checkpoint to go with it. To start from those weights, give "
        "--init_weights={0} and another --train_dir",
        weights().string());
  }
  for (const Path& file : {metrics(), flags(), cluster(), best_weights()}) {
    if (!fs::exists(file, ignored)) continue;
    throw BadInput(
        "{} belongs to no checkpoint, and a new run would overwrite it. Move it, or "
        "choose another --train_dir",
        file.string());
  }
}

void TrainFolder::claim(const Generation& generation, bool is_marked) {
  job_ = generation.job;
  drafts_ = mark_of(path_, job_) / fmt::format("{}{}", kDrafts, generation.number);
  std::error_code error;
  revalidate(drafts_);
  if (!is_marked) make_mark(path_, job_, error);
  for (const Path& folder : {path_, checkpoints()}) {
    if (error || access(folder.c_str(), W_OK | X_OK) != 0)
      throw_unwritable(folder, error ? error.message() : system_error_text());
  }
  handle_.emplace(path_);
  fs::create_directory(drafts_, error);
  if (error == std::errc::no_such_file_or_directory)
    throw BadInput("the train folder {} is in use by another job", path_.string());
  if (error) throw_unwritable(path_, error.message());
  try {
    const Path lock = path_ / ".lock";
    revoke_earlier_chiefs(generation.number);
    lock_.emplace(lock, job_, [&] { publish_text(lock, ""); });
    check_claim();
    revoke_other_jobs();
  } catch (const Failure& failure) {
    throw_unwritable(path_, failure.what());
  }
}

// Each chief creates its drafts folder before it looks, so of two that race, one sees the other.
void TrainFolder::revoke_earlier_chiefs(Index generation) const {
  for (const Path& entry : readable_entries(drafts_.parent_path())) {
    const std::string name = entry.stem();
    if (entry == drafts_ || !name.starts_with(kDrafts)) continue;
    const bool is_later = parse_number<Index>(name.substr(kDrafts.size())) > generation;
    revoke(is_later ? drafts_ : entry);
  }
  check_claim();
}

void TrainFolder::revoke_other_jobs() const {
  for (const Path& folder : {path_, checkpoints()}) {
    for (const Path& entry : readable_entries(folder)) {
      std::error_code ignored;
      if (AtomicFile::is_draft(entry)) fs::remove(entry, ignored);
      if (folder != path_ && is_mark(entry) && entry != drafts_.parent_path()) revoke(entry);
    }
  }
}

void TrainFolder::check_claim() const {
  revalidate(drafts_);
  if (access(drafts_.c_str(), F_OK) == 0 || (errno != ENOENT && errno != ESTALE)) return;
  if (has_started_ && handle_ && handle_->is_gone()) throw FolderGone(gone_message(path_));
  throw Failure("another process has taken over {}, or it was removed", path_.string());
}

void TrainFolder::release() {
  if (job_ == 0) return;
  // A chief that has been superseded must not clean up after its successor.
  if (lock_ && !exists_now(drafts_)) return;
  try {
    if (has_started_) write_cluster({});
    if (lock_) lock_->clear();
  } catch (const Failure& failure) {
    log_warning(failure.what());
  }
  remove_mark(path_, job_);
  lock_.reset();
}

// A quota shows only when the space is allocated. tmpfs is not probed, since that would use memory.
bool TrainFolder::has_room_for(Index bytes) const {
  struct statfs disk {};
  if (statfs(drafts_.c_str(), &disk) != 0 || disk.f_blocks == 0) return true;
  const auto free = geteuid() == 0 ? disk.f_bfree : disk.f_bavail;
  if (static_cast<double>(free) * static_cast<double>(disk.f_bsize) < static_cast<double>(bytes))
    return false;
  if (disk.f_type == TMPFS_MAGIC) return true;
  const File probe = File::for_rewriting(drafts_ / "probe");
  const bool is_full = fallocate(probe.descriptor(), FALLOC_FL_KEEP_SIZE, 0, bytes) != 0 &&
                       (errno == ENOSPC || errno == EDQUOT);
  unlink(probe.path().c_str());
  return !is_full;
}

void TrainFolder::publish(const Path& target, const std::function<void(const Path&)>& write) const {
  const Path draft = drafts_ / target.filename();
  try {
    write(draft);
  } catch (const Failure&) {
    check_claim();
    throw;
  }
  const ino_t inode = inode_of(draft);
  const int error = rename(draft.c_str(), target.c_str()) == 0 ? 0 : errno;
  // NFS may report a rename that it has done as failed.
  if (error != 0) revalidate(target);
  if (error == 0 || (inode != 0 && inode_of(target) == inode))
    return File::for_reading(target.parent_path()).sync();
  const std::shared_ptr<void> at_exit(nullptr, [&](void* /*none*/) { unlink(draft.c_str()); });
  check_claim();
  if (error == ENOSPC || error == EDQUOT)
    throw DiskFull("cannot write {}: {}", target.string(), std::generic_category().message(error));
  if (error != EXDEV)
    throw Failure("cannot write {}: {}", target.string(), std::generic_category().message(error));
  // The checkpoints are on another disk. A later claim removes this draft too.
  AtomicFile copy(target, "-" + drafts_.filename().string());
  File source = File::for_reading(draft);
  std::vector<std::byte> block(1 << 20);
  while (const Index count = source.read(block)) copy.file().write(std::span(block).first(count));
  copy.file().sync();
  check_claim();
  copy.publish();
}

void TrainFolder::publish_text(const Path& target, std::string_view text) const {
  publish(target, [&](const Path& draft) { write_atomically(draft, text); });
}

void TrainFolder::write_cluster(std::vector<Member> members) {
  has_started_ = true;
  std::ranges::sort(members, {}, [](const Member& one) { return std::pair(one.is_ps, one.index); });
  std::vector<std::string> objects;
  objects.reserve(members.size());
  for (const Member& member : members) {
    objects.push_back(json_object({{"role", member.is_ps ? "ps" : "worker"},
                                   {"index", Index{member.index}},
                                   {"host", member.host},
                                   {"pid", member.pid}}));
  }
  publish_text(cluster(), fmt::format("[{}]\n", join(objects, ",\n ")));
}

void TrainFolder::prune(Index step, Index keep) const {
  if (keep == 0) return;
  // Checkpoints past `step` were found damaged, and must not crowd out intact ones.
  for (const Index other : checkpoint_steps()) {
    std::error_code ignored;
    if (other <= step && keep-- <= 0) fs::remove(checkpoint(other), ignored);
  }
}

}  // namespace trainerd::store
