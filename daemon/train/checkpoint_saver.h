// This header has CheckpointSaver, which decides when a checkpoint is due, and writes it.
#pragma once

#include <future>

#include "base/memory.h"
#include "base/stopwatch.h"
#include "base/thread_pool.h"
#include "daemon/store/train_folder.h"
#include "daemon/train/step/worker.h"

namespace trainerd::train {

class CheckpointSaver {
 public:
  struct Source {
    const Model& model;
    Worker& worker;
    store::RunRecord record;
  };

  // With no memory for a snapshot, each checkpoint is written from the live state while training
  // waits.
  CheckpointSaver(const store::TrainFolder& folder, Source source,
                  const config::SaveOptions& options, bool has_room_for_snapshot);
  CheckpointSaver(const CheckpointSaver&) = delete;
  CheckpointSaver& operator=(const CheckpointSaver&) = delete;
  // Waits for a write that is under way.
  ~CheckpointSaver();

  // Says whether --save_model_secs have passed. After a failed write, a retry is soon due.
  bool is_due();
  // Writes in the background. If that fails, training goes on with a warning.
  void save(const Position& at);
  // Returns once the checkpoint is on disk. Throws Failure.
  void save_now(const Position& at);

 private:
  // This is all of a checkpoint but the state.
  struct Contents {
    store::RunRecord record;
    HostResiduals residuals;
  };

  Contents contents_at(const Position& at) const;
  void write(const Contents& contents, std::span<const float> state) const;
  bool write_or_warn(const Contents& contents, std::span<const float> state) const;
  void await_write();
  void record_result(bool has_worked);

  const store::TrainFolder& folder_;
  Source source_;
  config::SaveOptions options_;
  Pages snapshot_;
  Stopwatch since_save_;
  int failures_in_a_row_ = 0;
  std::future<bool> writing_;
  ThreadPool writer_{1};
};

}  // namespace trainerd::train
