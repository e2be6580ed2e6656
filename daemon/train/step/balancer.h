// A SliceBalancer divides a step's slices among the workers, and moves slices from workers that
// stay slow to faster ones. All workers feed it the same timings, so they agree without
// communicating.
#pragma once

#include <span>
#include <vector>

#include "data/loading/batch_sampler.h"

namespace trainerd::train {

class SliceBalancer {
 public:
  struct Timing {
    double slices;
    double seconds;  // This leaves out the time spent waiting for other workers.
  };

  SliceBalancer(Index slices, int workers);

  // Takes each worker's timing of one step, and returns whether the shares have changed.
  bool observe(std::span<const Timing> timings);

  SliceShare share_of(int rank, Index slice_size) const;
  const std::vector<Index>& counts() const { return counts_; }

 private:
  void end_window();
  std::vector<Index> even_counts() const;
  std::vector<Index> best_counts() const;
  double step_seconds(const std::vector<Index>& counts) const;

  Index slices_;
  std::vector<double> costs_;  // These are each worker's seconds for a slice, or 0 if unknown.
  std::vector<Index> counts_;

  std::vector<Timing> window_;
  double window_seconds_ = 0;
  Index window_steps_ = 0;
  int promising_windows_ = 0;
  int windows_needed_ = 2;
  int idle_windows_ = 0;

  // A move is on trial, and is undone if the steps do not get faster.
  std::vector<Index> counts_before_;
  double seconds_before_ = 0;
  int failed_trials_ = 0;
};

}  // namespace trainerd::train
