#pragma once

#include <deque>

#include "base/index.h"

namespace trainerd {

// The speed of the whole job's steps, in images a second.
class Speed {
 public:
  // Steps of the warm-up count only toward `recent`.
  void add(double images, double seconds, bool is_timed);
  void restart_recent() { recent_ = {}; }

  double mean() const { return timed_.rate(); }
  double recent() const { return recent_.rate(); }
  double last_seconds() const { return last_seconds_; }
  // The standard error of the steps' speeds.
  double uncertainty() const;
  // Their median absolute deviation, scaled to match a standard deviation.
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
  std::deque<double> latest_;  // A bounded window, so that a long run's lines stay cheap.
};

}  // namespace trainerd
