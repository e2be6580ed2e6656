#include "daemon/store/job_mark.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/host.h"
#include "base/nfs.h"
#include "daemon/store/folder_handle.h"
#include "daemon/store/train_folder.h"

namespace trainerd::store {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMarkPrefix = ".job-";
constexpr const char* kCreatedFolder = "made-the-folder";

class FolderArbiter final : public Arbiter {
 public:
  explicit FolderArbiter(Path train_dir) : train_dir_(std::move(train_dir)) {}

  void mark(std::uint64_t job) override {
    std::error_code ignored;  // The chief reports an unwritable folder when it claims it.
    make_mark(train_dir_, job, ignored);
  }

  void unmark(std::uint64_t job) override { remove_mark(train_dir_, job); }

  bool has_mark(std::uint64_t job) override {
    if (!exists_now(mark_of(train_dir_, job))) return false;
    handle_.emplace(train_dir_);
    return true;
  }

  // Any other error, such as a full disk, may have passed by the time that `offer` is called.
  bool can_decide(std::uint64_t job) override {
    const Path first = mark_of(train_dir_, job) / fmt::format("probe-{:x}", random_id());
    const Path second = first.string() + "-link";
    if (!Descriptor(open(first.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600))) return true;
    const bool is_refused = link(first.c_str(), second.c_str()) != 0 &&
                            (errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS ||
                             errno == EINVAL || errno == EMLINK);
    unlink(first.c_str());
    unlink(second.c_str());
    return !is_refused;
  }

  std::optional<std::string> offer(std::uint64_t job, Index number,
                                   const std::string& bytes) override {
    const Path name = mark_of(train_dir_, job) / fmt::format("generation-{}", number);
    const Path draft = fmt::format("{}.{}-{}", name.string(), host_name(), getpid());
    try {
      File file = File::for_rewriting(draft);
      file.write(bytes);
      file.sync();
      // NFS may report a link that it has made as failed, so only the content says who won.
      const bool is_made = link(draft.c_str(), name.c_str()) == 0 || errno == EEXIST;
      const std::string reason = system_error_text();
      unlink(draft.c_str());
      if (!is_made) throw Failure("cannot link {}: {}", name.string(), reason);
      revalidate(name);
      return read_text(name, Index{16} << 20);
    } catch (const Failure&) {
      unlink(draft.c_str());
      revalidate(name.parent_path());
      std::error_code error;
      if (fs::exists(name.parent_path(), error) || error) throw;
      if (handle_ && handle_->is_gone()) throw FolderGone(gone_message(train_dir_));
      return std::nullopt;
    }
  }

 private:
  Path train_dir_;
  std::optional<FolderHandle> handle_;
};

}  // namespace

Path mark_of(const Path& train_dir, std::uint64_t job) {
  return train_dir / "checkpoints" / fmt::format("{}{:x}", kMarkPrefix, job);
}

bool is_mark(const Path& path) { return path.filename().native().starts_with(kMarkPrefix); }

void make_mark(const Path& train_dir, std::uint64_t job, std::error_code& error) {
  revalidate(train_dir / "checkpoints");
  const bool is_new = fs::create_directories(train_dir, error);
  if (!error) fs::create_directories(mark_of(train_dir, job), error);
  if (!error && is_new) fs::create_directory(mark_of(train_dir, job) / kCreatedFolder, error);
}

void remove_mark(const Path& train_dir, std::uint64_t job) {
  const Path mark = mark_of(train_dir, job);
  std::error_code error;
  const bool created_folder = exists_now(mark / kCreatedFolder);
  fs::remove_all(mark, error);
  if (!created_folder || !fs::remove(mark.parent_path(), error)) return;
  fs::remove(train_dir / ".lock", error);
  fs::remove(train_dir, error);
}

bool has_traces_of_job(const Path& train_dir) {
  revalidate(train_dir / "checkpoints");
  return std::ranges::any_of(entries_of(train_dir / "checkpoints"), is_mark) ||
         !TrainFolder(train_dir).checkpoint_steps().empty();
}

// The rename stops processes that use the path, and the removal those that hold an NFS handle.
void revoke(const Path& folder) {
  const Path revoked =
      folder.extension() == ".revoked" ? folder : Path(folder.string() + ".revoked");
  std::error_code error;
  if (revoked != folder) {
    fs::remove_all(revoked, error);
    fs::rename(folder, revoked, error);
  }
  if (error && error != std::errc::no_such_file_or_directory)
    throw Failure("cannot remove {}: {}", folder.string(), error.message());
  fs::remove_all(revoked, error);
}

std::shared_ptr<Arbiter> make_folder_arbiter(Path train_dir) {
  return std::make_shared<FolderArbiter>(std::move(train_dir));
}

}  // namespace trainerd::store
