#pragma once

#include <vector>

#include "comm/exchange.h"
#include "daemon/folder/checkpoint.h"

namespace trainerd {

struct SavedRun {
  Path checkpoint;
  RunRecord record;
};

// The files of a run. Anyone may read them. Writing takes a claim, which one job at a time has.
class TrainFolder {
 public:
  explicit TrainFolder(Path path) : path_(std::move(path)) {}
  TrainFolder(const TrainFolder&) = delete;
  TrainFolder& operator=(const TrainFolder&) = delete;
  ~TrainFolder();

  const Path& path() const { return path_; }
  Path weights() const { return path_ / "model.safetensors"; }
  Path metrics() const { return path_ / "metrics.jsonl"; }
  Path checkpoint(Index step) const;

  // The newest whole checkpoint. Warns of damaged ones, and throws BadInput if all are.
  std::optional<SavedRun> find_run() const;

  // Creates and locks the folder. The lock dies with the process, so a killed job never blocks its
  // restart. Throws BadInput.
  void claim();
  // For a folder with no checkpoint. Throws BadInput if a run would overwrite files in it.
  void check_is_new() const;

  void write_flags(std::string_view text) const;
  // The list is emptied when the claim ends.
  void write_cluster(const std::vector<Member>& workers, const std::vector<Member>& ps);
  // Keeps the `keep` newest checkpoints up to `step`, or all for 0.
  void prune(Index step, Index keep) const;

 private:
  Path checkpoints() const { return path_ / "checkpoints"; }
  Path flags() const { return path_ / "flags"; }
  Path cluster() const { return path_ / "cluster.json"; }
  Path lock_path() const { return path_ / ".lock"; }
  // Newest first.
  std::vector<Index> checkpoint_steps() const;
  void lock();
  void remove_drafts() const;

  Path path_;
  std::optional<File> lock_;
  bool made_folder_ = false;
  bool has_started_ = false;
};

}  // namespace trainerd
