#pragma once

#include "daemon/report/time_split.h"

namespace trainerd {

// Adds up where a run's time goes, and says so once when input is the limit.
class TimeWatch {
 public:
  explicit TimeWatch(bool reads_files) : reads_files_(reads_files) {}

  // `step` is summed over the workers. The one that waits longest for input holds up the rest.
  void add(const TimeSplit& step, int workers, double longest_input_seconds);
  const TimeSplit& split() const { return split_; }
  void log_summary();

 private:
  void warn_if_input_limits();

  bool reads_files_;
  TimeSplit split_;
  double seconds_ = 0;
  double held_up_seconds_ = 0;
  bool has_warned_ = false;
};

}  // namespace trainerd
