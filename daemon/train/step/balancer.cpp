#include "daemon/train/step/balancer.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace trainerd::train {
namespace {

constexpr double kWindowSeconds = 1;
constexpr Index kWindowSteps = 3;
// A move restarts the read-ahead, so it must be worth more than noise.
constexpr double kMinGain = 0.08;
// One slow window may be noise, so a move is undone only after this many.
constexpr int kTrialWindows = 2;
constexpr int kMaxIdleWindows = 300;

}  // namespace

SliceBalancer::SliceBalancer(Index slices, int workers)
    : slices_(slices), costs_(workers), counts_(even_counts()), window_(workers) {}

std::vector<Index> SliceBalancer::even_counts() const {
  const Index workers = std::ssize(costs_);
  std::vector<Index> counts(workers, slices_ / workers);
  for (Index rank = 0; rank < slices_ % workers; ++rank) ++counts[rank];
  return counts;
}

SliceShare SliceBalancer::share_of(int rank, Index slice_size) const {
  // Round-robin shares also divide an epoch's short last batch evenly.
  if (counts_ == even_counts()) return {slice_size, rank, std::ssize(counts_)};
  return {slice_size, std::reduce(counts_.begin(), counts_.begin() + rank), slices_, counts_[rank]};
}

bool SliceBalancer::observe(std::span<const Timing> timings) {
  double longest = 0;
  for (std::size_t rank = 0; rank < timings.size(); ++rank) {
    window_[rank].slices += timings[rank].slices;
    window_[rank].seconds += timings[rank].seconds;
    longest = std::max(longest, timings[rank].seconds);
  }
  window_seconds_ += longest;
  if (++window_steps_ < kWindowSteps || window_seconds_ < kWindowSeconds) return false;
  const std::vector<Index> before = counts_;
  end_window();
  std::fill(window_.begin(), window_.end(), Timing());
  window_seconds_ = 0;
  window_steps_ = 0;
  return counts_ != before;
}

void SliceBalancer::end_window() {
  const double seconds = window_seconds_ / static_cast<double>(window_steps_);
  // Workers that share cores only seem to differ, and then a move does not help.
  if (!counts_before_.empty()) {
    if (seconds > seconds_before_) {
      if (++failed_trials_ < kTrialWindows) return;
      counts_ = std::exchange(counts_before_, {});
      windows_needed_ = std::min(2 * windows_needed_, kMaxIdleWindows);
      return;
    }
    counts_before_.clear();
    windows_needed_ = 2;
  }
  double fastest = 0;
  for (std::size_t rank = 0; rank < costs_.size(); ++rank) {
    if (window_[rank].slices == 0) continue;
    costs_[rank] = window_[rank].seconds / window_[rank].slices;
    fastest = fastest == 0 ? costs_[rank] : std::min(fastest, costs_[rank]);
  }
  // A worker with no slice cannot show its speed, so now and then it is assumed to be fast.
  idle_windows_ = (idle_windows_ + 1) % kMaxIdleWindows;
  for (std::size_t rank = 0; rank < costs_.size(); ++rank) {
    if (counts_[rank] == 0 && (costs_[rank] == 0 || idle_windows_ == 0)) costs_[rank] = fastest;
  }

  const std::vector<Index> best = best_counts();
  const bool is_promising = step_seconds(best) < (1 - kMinGain) * step_seconds(counts_);
  promising_windows_ = is_promising ? promising_windows_ + 1 : 0;
  if (promising_windows_ < windows_needed_) return;
  promising_windows_ = 0;
  seconds_before_ = seconds;
  failed_trials_ = 0;
  counts_before_ = std::exchange(counts_, best);
}

// Each slice goes to the worker that would finish it first.
std::vector<Index> SliceBalancer::best_counts() const {
  std::vector<Index> counts(costs_.size());
  std::vector<double> finish_seconds = costs_;
  for (Index slice = 0; slice < slices_; ++slice) {
    const auto rank = std::ranges::min_element(finish_seconds) - finish_seconds.begin();
    ++counts[rank];
    finish_seconds[rank] += costs_[rank];
  }
  return counts;
}

double SliceBalancer::step_seconds(const std::vector<Index>& counts) const {
  const auto longer = [](double a, double b) { return std::max(a, b); };
  return std::inner_product(costs_.begin(), costs_.end(), counts.begin(), 0.0, longer,
                            std::multiplies());
}

}  // namespace trainerd::train
