// A Stopwatch measures the time since it was created, or since its last `lap`.
#pragma once

#include <chrono>
#include <utility>

namespace trainerd {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - last_).count(); }

  double lap() {
    const Clock::time_point previous = std::exchange(last_, Clock::now());
    return std::chrono::duration<double>(last_ - previous).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_ = Clock::now();
};

}  // namespace trainerd
