// This header has TimeWatch, which adds up where a run's time goes, and warns once if data loading
// or the network is the bottleneck.
#pragma once

#include <algorithm>

namespace trainerd::report {

// A TimeSplit says where the seconds of some steps went.
struct TimeSplit {
  double total = 0;
  double input = 0;     // The workers waited for samples, or decoded them.
  double exchange = 0;  // They waited for each other and for the all-reduce.

  double input_share() const { return total > 0 ? input / total : 0; }
  double exchange_share() const { return total > 0 ? exchange / total : 0; }
  double compute_share() const { return std::max(1 - input_share() - exchange_share(), 0.0); }

  TimeSplit& operator+=(const TimeSplit& other) {
    total += other.total;
    input += other.input;
    exchange += other.exchange;
    return *this;
  }
};

// A LinkCost says what the measured link costs a step, and what PowerSGD would leave of that.
struct LinkCost {
  static constexpr int kRank = 4;

  double seconds = 0;
  double low_rank_share = 1;
  bool is_deterministic = false;
};

class TimeWatch {
 public:
  explicit TimeWatch(bool reads_files) : reads_files_(reads_files) {}

  // `step` is summed over the workers. The one that waits longest for input holds up the rest.
  void add(const TimeSplit& step, int workers, double longest_input_seconds);
  // A GPU cannot time its waits, so those are estimated from the link's speed.
  void add_link(const LinkCost& link, const TimeSplit& step, int workers, bool has_timed_waits);
  const TimeSplit& split() const { return split_; }
  void log_summary();

 private:
  void warn_if_input_limits();
  void warn_if_link_limits();

  bool reads_files_;
  TimeSplit split_;
  double seconds_ = 0;
  double held_up_seconds_ = 0;
  bool has_warned_ = false;
  LinkCost link_;
  double link_wait_seconds_ = 0;
  double avoidable_seconds_ = 0;  // PowerSGD is predicted to save this much of that wait.
  bool has_warned_of_link_ = false;
};

}  // namespace trainerd::report
