// This header has RescueCheckpoint. A worker may be unable to save to the train folder, because it
// is cut off from its job, or because the folder is full or gone. It then saves a checkpoint in the
// user's state folder instead, and a new job can resume from there.
#pragma once

#include "daemon/train/prepared_run.h"

namespace trainerd::train {

class RescueCheckpoint {
 public:
  // Only the first call writes. Of the workers that share a home folder, only the first writes.
  // Returns the folder, if this call has written it.
  std::optional<Path> write(const PreparedRun& run, const Generation& generation,
                            const Position& at);
  // Removes the checkpoint, because the job has gone on after all.
  void discard();

 private:
  bool has_tried_ = false;
  Path written_;
};

}  // namespace trainerd::train
