// This header has Speed, which measures the whole job's throughput in images a second.
#pragma once

#include <deque>

#include "base/index.h"

namespace trainerd::report {

class Speed {
 public:
  // Warm-up steps are not timed, and count only toward `recent`.
  void add(double images, double seconds, bool is_timed);
  void restart_recent() { recent_ = {}; }

  double mean() const { return timed_.rate(); }
  double recent() const { return recent_.rate(); }
  double last_seconds() const { return last_seconds_; }
  // Returns the standard error of the steps' speeds.
  double uncertainty() const;
  // Returns their median absolute deviation, scaled to match a standard deviation.
  double jitter() const;

 private:
  struct Work {
    double images = 0;
    double seconds = 0;
    double rate() const { return seconds > 0 ? images / seconds : 0; }
  };

  Work timed_;
  Work recent_;
  double last_seconds_ = 0;
  double steps_ = 0;
  double sum_ = 0;
  double sum_of_squares_ = 0;
  std::deque<double> latest_;  // This is bounded, so that the median stays cheap in a long run.
};

}  // namespace trainerd::report
