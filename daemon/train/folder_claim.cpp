#include "daemon/train/folder_claim.h"

#include "base/host.h"
#include "base/log.h"
#include "base/nfs.h"
#include "daemon/store/job_mark.h"

namespace trainerd::train {

std::optional<store::SavedRun> FolderClaim::open_to_read(const Path& path) {
  folder_ = std::make_unique<store::TrainFolder>(path);
  return folder_->find_run();
}

std::optional<store::SavedRun> FolderClaim::open_to_train(const Path& path,
                                                          const Generation& generation,
                                                          bool is_marked) {
  folder_ = std::make_unique<store::TrainFolder>(path);
  folder_->claim(generation, is_marked);
  std::optional<store::SavedRun> saved = folder_->find_run();
  if (!saved) folder_->check_is_new();
  return saved;
}

void FolderClaim::take_over(Path path, const Generation& generation) {
  std::error_code error;
  is_stand_in_ = !generation.sees_folder;
  // The same path on this host serves as the stand-in, unless another run's files are there.
  if (is_stand_in_ && !exists_now(store::mark_of(path, generation.job))) {
    const bool is_usable = entries_of(path).empty() && (create_directories(path, error), !error);
    if (!is_usable) path = private_folder(generation.job, host_name());
  }
  if (is_stand_in_) {
    log_warning_from_any_rank(
        fmt::format("no worker is left that sees the job's train folder, so the results go to {}",
                    path.string()));
  }
  auto claimed = std::make_unique<store::TrainFolder>(path);
  claimed->claim(generation, generation.sees_folder);
  folder_ = std::move(claimed);
}

Path private_folder(std::uint64_t job, std::string_view purpose) {
  if (state_folder().empty()) return {};
  return Path(state_folder()) / "rescue" / fmt::format("{:x}-{}", job, purpose);
}

}  // namespace trainerd::train
