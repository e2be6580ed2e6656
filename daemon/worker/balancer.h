#pragma once

#include <span>
#include <vector>

#include "data/itinerary.h"

namespace trainerd {

// Shares out a step's slices, and moves them from workers that stay slow to faster ones. All
// workers show it the same figures, so all come to the same shares with no word between them.
class Balancer {
 public:
  struct Effort {
    double slices;
    double seconds;  // Of its own work, with no waiting for the others.
  };

  Balancer(Index slices, int workers);

  // With each worker's part in a step. Returns whether the shares have changed.
  bool observe(std::span<const Effort> efforts);

  SliceShare share_of(int rank, Index slice_size) const;
  const std::vector<Index>& counts() const { return counts_; }

 private:
  void judge_window();
  std::vector<Index> even_counts() const;
  std::vector<Index> best_counts() const;
  double step_seconds(const std::vector<Index>& counts) const;

  Index slices_;
  std::vector<Index> counts_;
  std::vector<double> costs_;  // Seconds for a slice. 0 until it is known.

  std::vector<Effort> window_;
  double window_seconds_ = 0;
  Index window_steps_ = 0;
  int promising_windows_ = 0;
  int windows_needed_ = 2;
  int idle_windows_ = 0;

  // The last move is on trial.
  std::vector<Index> counts_before_;
  double seconds_before_ = 0;
  int failed_trials_ = 0;
};

}  // namespace trainerd
