#pragma once

#include "daemon/report/time_split.h"

namespace trainerd {

// Adds up where a run's time goes, and says so once when input is the limit.
class TimeWatch {
 public:
  TimeWatch(int workers, bool reads_files) : workers_(workers), reads_files_(reads_files) {}

  // `step` is summed over the workers. The one that waits longest for input holds up the rest.
  void add(const TimeSplit& step, double longest_input_seconds);
  const TimeSplit& split() const { return split_; }
  void log_summary();

 private:
  void warn_if_input_limits();

  double workers_;
  bool reads_files_;
  TimeSplit split_;
  double held_up_seconds_ = 0;
  bool has_warned_ = false;
};

}  // namespace trainerd
