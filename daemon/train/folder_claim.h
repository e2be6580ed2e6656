// This header has FolderClaim, a worker's right to write the train folder. Only the chief has that
// right, and it passes to another worker when the chief is lost.
#pragma once

#include "daemon/store/train_folder.h"

namespace trainerd::train {

class FolderClaim {
 public:
  // Returns null unless this worker is the chief of a run with a --train_dir.
  store::TrainFolder* folder() const { return folder_.get(); }
  // A chief that cannot see the job's folder writes to a stand-in on its own host.
  bool is_stand_in() const { return is_stand_in_; }

  // These two return the folder's newest checkpoint, if it has one. Reading needs no claim.
  std::optional<store::SavedRun> open_to_read(const Path& path);
  std::optional<store::SavedRun> open_to_train(const Path& path, const Generation& generation,
                                               bool is_marked);
  // A worker calls this when it becomes the chief of a job that is already running.
  void take_over(Path path, const Generation& generation);
  void drop() { *this = {}; }

 private:
  std::unique_ptr<store::TrainFolder> folder_;
  bool is_stand_in_ = false;
};

// Returns a folder in the user's home, for a process that must not write to the job's train folder.
// The path is empty if the user has no home.
Path private_folder(std::uint64_t job, std::string_view purpose);

}  // namespace trainerd::train
