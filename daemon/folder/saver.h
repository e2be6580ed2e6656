#pragma once

#include <chrono>
#include <future>

#include "base/memory.h"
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
    std::function<std::span<const float>()> state;  // Servers may have a newer one than the worker.
  };

  // With no room for a snapshot, every checkpoint is written from the live state while the next
  // commit waits.
  Saver(const TrainFolder& folder, Source source, const SaveOptions& options,
        bool has_room_for_snapshot);

  // In the background. If that fails, training goes on with a warning.
  void save_if_due(const Position& at);
  // Returns once the checkpoint is on disk. Throws Failure.
  void save_now(const Position& at);

 private:
  using Clock = std::chrono::steady_clock;

  RunRecord record_at(const Position& at) const;
  void write(const RunRecord& record, std::span<const float> state) const;
  void write_or_warn(const RunRecord& record, std::span<const float> state) const;

  const TrainFolder& folder_;
  Source source_;
  SaveOptions options_;
  Pages snapshot_;
  Clock::time_point last_save_ = Clock::now();
  std::future<void> writing_;  // Last, so that it is waited for before the rest goes.
};

}  // namespace trainerd
