#include "daemon/worker/balancer.h"

#include <algorithm>
#include <numeric>
#include <queue>
#include <utility>

namespace trainerd {
namespace {

constexpr double kWindowSeconds = 1;
constexpr Index kWindowSteps = 3;
// A move restarts the read-ahead, so it must be worth more than noise.
constexpr double kLeastGain = 0.08;
// One slow window may be the machine's doing.
constexpr int kTrialWindows = 2;
constexpr int kMostIdleWindows = 300;

}  // namespace

Balancer::Balancer(Index slices, int workers) : slices_(slices), costs_(workers), window_(workers) {
  counts_ = even_counts();
}

std::vector<Index> Balancer::even_counts() const {
  const Index workers = std::ssize(costs_);
  std::vector<Index> counts(workers, slices_ / workers);
  for (Index rank = 0; rank < slices_ % workers; ++rank) ++counts[rank];
  return counts;
}

SliceShare Balancer::share_of(int rank, Index slice_size) const {
  // Taking turns also shares a short batch evenly.
  if (counts_ == even_counts()) return {slice_size, rank, std::ssize(counts_)};
  return {slice_size, std::reduce(counts_.begin(), counts_.begin() + rank), slices_, counts_[rank]};
}

bool Balancer::observe(std::span<const Effort> efforts) {
  double longest = 0;
  for (std::size_t rank = 0; rank < efforts.size(); ++rank) {
    window_[rank].slices += efforts[rank].slices;
    window_[rank].seconds += efforts[rank].seconds;
    longest = std::max(longest, efforts[rank].seconds);
  }
  window_seconds_ += longest;
  if (++window_steps_ < kWindowSteps || window_seconds_ < kWindowSeconds) return false;
  const std::vector<Index> before = counts_;
  judge_window();
  std::fill(window_.begin(), window_.end(), Effort());
  window_seconds_ = 0;
  window_steps_ = 0;
  return counts_ != before;
}

void Balancer::judge_window() {
  const double seconds = window_seconds_ / static_cast<double>(window_steps_);
  // Workers that share cores only seem to differ, and then a move does not help.
  if (!counts_before_.empty()) {
    if (seconds > seconds_before_) {
      if (++failed_trials_ < kTrialWindows) return;
      counts_ = std::exchange(counts_before_, {});
      windows_needed_ = std::min(2 * windows_needed_, kMostIdleWindows);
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
  // One with no slice cannot show its speed, so now and then it gets the benefit of the doubt.
  idle_windows_ = (idle_windows_ + 1) % kMostIdleWindows;
  for (std::size_t rank = 0; rank < costs_.size(); ++rank) {
    if (counts_[rank] == 0 && (costs_[rank] == 0 || idle_windows_ == 0)) costs_[rank] = fastest;
  }

  const std::vector<Index> best = best_counts();
  const bool is_promising = step_seconds(best) < (1 - kLeastGain) * step_seconds(counts_);
  promising_windows_ = is_promising ? promising_windows_ + 1 : 0;
  if (promising_windows_ < windows_needed_) return;
  promising_windows_ = 0;
  seconds_before_ = seconds;
  failed_trials_ = 0;
  counts_before_ = std::exchange(counts_, best);
}

// Each slice goes to the worker that would finish it first.
std::vector<Index> Balancer::best_counts() const {
  using Offer = std::pair<double, std::size_t>;
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  for (std::size_t rank = 0; rank < costs_.size(); ++rank) offers.emplace(costs_[rank], rank);
  std::vector<Index> counts(costs_.size());
  for (Index slice = 0; slice < slices_; ++slice) {
    const auto [seconds, rank] = offers.top();
    offers.pop();
    ++counts[rank];
    offers.emplace(seconds + costs_[rank], rank);
  }
  return counts;
}

double Balancer::step_seconds(const std::vector<Index>& counts) const {
  double longest = 0;
  for (std::size_t rank = 0; rank < counts.size(); ++rank) {
    longest = std::max(longest, costs_[rank] * static_cast<double>(counts[rank]));
  }
  return longest;
}

}  // namespace trainerd
