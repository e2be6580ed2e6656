#pragma once

#include <future>

#include "base/memory.h"
#include "base/stopwatch.h"
#include "daemon/folder/train_folder.h"
#include "daemon/worker/worker.h"

namespace trainerd {

// Writes a run's checkpoints, and decides when.
class Saver {
 public:
  // What is saved.
  struct Source {
    const Model& model;
    Worker& worker;
    RunRecord record;
  };

  // With no room for a snapshot, every checkpoint is written from the live state while the next
  // commit waits.
  Saver(const TrainFolder& folder, Source source, const SaveOptions& options,
        bool has_room_for_snapshot);

  // By the clock. One that failed is soon due again.
  bool is_due();
  // In the background. If that fails, training goes on with a warning.
  void save(const Position& at);
  // Returns once the checkpoint is on disk. Throws Failure.
  void save_now(const Position& at);

 private:
  RunRecord record_at(const Position& at) const;
  void write(const RunRecord& record, std::span<const float> state) const;
  bool write_or_warn(const RunRecord& record, std::span<const float> state) const;
  void collect();
  void count(bool has_worked);

  const TrainFolder& folder_;
  Source source_;
  SaveOptions options_;
  Pages snapshot_;
  Stopwatch since_save_;
  int failures_in_a_row_ = 0;
  std::future<bool> writing_;  // Last, so that it is waited for before the rest goes.
};

}  // namespace trainerd
