#pragma once

#include <vector>

#include "comm/group/group.h"
#include "daemon/folder/checkpoint.h"
#include "daemon/folder/folder_lock.h"

namespace trainerd {

struct SavedRun {
  Path checkpoint;
  RunRecord record;
  // Open since it was verified, for a job that runs removes its old checkpoints at any moment.
  std::shared_ptr<SafetensorsReader> file{};
};

// The files of a run. Anyone may read them. Writing takes a claim, which one process at a time has.
//
// Each file is written among the claim's drafts and then renamed. A later claim removes those
// drafts' folder first, so the disk itself refuses a writer that has been superseded.
class TrainFolder {
 public:
  explicit TrainFolder(Path path) : path_(std::move(path)) {}
  TrainFolder(const TrainFolder&) = delete;
  TrainFolder& operator=(const TrainFolder&) = delete;

  const Path& path() const { return path_; }
  Path weights() const { return path_ / "model.safetensors"; }
  Path best_weights() const { return path_ / "best.safetensors"; }
  Path metrics() const { return path_ / "metrics.jsonl"; }
  Path checkpoint(Index step) const;
  // Newest first.
  std::vector<Index> checkpoint_steps() const;

  // For a message that this is no train folder: "", or a sentence with one that lies in it.
  std::string hint() const;

  // The newest whole checkpoint. Warns of damaged ones, and throws BadInput if all are.
  std::optional<SavedRun> find_run() const;

  // For the chief of `generation`. It creates the folder, unless the job has marked it before.
  // Throws BadInput.
  void claim(const Generation& generation, bool is_marked);
  // Throws Failure if another has claimed the folder since.
  void check_claim() const;
  // At the job's end. A job that was refused leaves nothing behind.
  void release();
  // For a folder with no checkpoint. Throws BadInput if a run would overwrite files in it.
  void check_is_new() const;
  // Whether so many more bytes fit the disk and the quota, as far as can be told.
  bool has_room_for(Index bytes) const;

  // `write` makes the whole file, on disk, at the path that it is given. Throws Failure.
  void publish(const Path& target, const std::function<void(const Path&)>& write) const;
  void publish_text(const Path& target, std::string_view text) const;
  void write_flags(std::string_view text) const { publish_text(flags(), text); }
  // The list is emptied on release.
  void write_cluster(const std::vector<Member>& members);
  // Keeps the `keep` newest checkpoints up to `step`, or all for 0.
  void prune(Index step, Index keep) const;

 private:
  Path checkpoints() const { return path_ / "checkpoints"; }
  Path flags() const { return path_ / "flags"; }
  Path cluster() const { return path_ / "cluster.json"; }
  void supersede_own(Index generation) const;
  void supersede_other_jobs() const;

  Path path_;
  std::uint64_t job_ = 0;
  Path drafts_;
  std::optional<FolderLock> lock_;
  bool has_started_ = false;
};

}  // namespace trainerd
