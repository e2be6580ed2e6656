// The files of a run in --train_dir. Any process may read them, but only the one that holds the
// claim may write. It writes each file in a drafts folder and then renames it. A later claim first
// removes that folder, so the file system itself refuses a writer that has been superseded.
#pragma once

#include "comm/membership/group.h"
#include "daemon/store/checkpoint.h"
#include "daemon/store/folder_handle.h"
#include "daemon/store/folder_lock.h"

namespace trainerd::store {

struct SavedRun {
  Path checkpoint;
  RunRecord record;
  // The file stays open after verification, since a running job may prune it at any moment.
  std::shared_ptr<SafetensorsReader> file{};
};

class TrainFolder {
 public:
  explicit TrainFolder(Path path) : path_(std::move(path)) {}

  const Path& path() const { return path_; }
  Path weights() const { return path_ / "model.safetensors"; }
  Path best_weights() const { return path_ / "best.safetensors"; }
  Path metrics() const { return path_ / "metrics.jsonl"; }
  Path features() const { return path_ / "features"; }
  Path fold_summary() const { return path_ / "folds.json"; }
  Path out_of_fold() const { return path_ / "out-of-fold.csv"; }
  Path checkpoint(Index step) const;
  std::vector<Index> checkpoint_steps() const;  // Newest first.

  // Returns ". Did you mean X?" if a subfolder X is a train folder, or else an empty text.
  std::string hint() const;

  // Finds the newest intact checkpoint. Warns of damaged ones, and throws BadInput if all are.
  std::optional<SavedRun> find_run() const;
  // The result stays readable even if a running job replaces the file.
  std::shared_ptr<SafetensorsReader> open_best_weights() const;

  // The chief calls this. It creates the folder unless the job has marked it. Throws BadInput.
  void claim(const Generation& generation, bool is_marked);
  // Throws Failure if another process has claimed the folder since.
  void check_claim() const;
  // Call this when the job ends. A job that was refused leaves nothing behind.
  void release();
  // Throws BadInput if a new run would overwrite files in a folder that has no checkpoint.
  void check_is_new() const;
  // Returns false only if the disk or the quota is known to lack the space.
  bool has_room_for(Index bytes) const;

  // `write` must write and sync the whole file at the path that it is given. Throws Failure.
  void publish(const Path& target, const std::function<void(const Path&)>& write) const;
  void publish_text(const Path& target, std::string_view text) const;
  void write_flags(std::string_view text) const { publish_text(flags(), text); }
  // Writes cluster.json, which release() empties again.
  void write_cluster(std::vector<Member> members);
  // Keeps the `keep` newest checkpoints up to `step`, or all of them if `keep` is 0.
  void prune(Index step, Index keep) const;

 private:
  Path checkpoints() const { return path_ / "checkpoints"; }
  Path flags() const { return path_ / "flags"; }
  Path cluster() const { return path_ / "cluster.json"; }
  void revoke_earlier_chiefs(Index generation) const;
  void revoke_other_jobs() const;

  Path path_;
  std::uint64_t job_ = 0;
  Path drafts_;
  std::optional<FolderHandle> handle_;
  std::optional<FolderLock> lock_;
  bool has_started_ = false;
};

}  // namespace trainerd::store
