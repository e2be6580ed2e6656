#pragma once

#include <algorithm>

namespace trainerd {

// Where the seconds of the steps went.
struct TimeSplit {
  double total = 0;
  double input = 0;     // Waiting for samples, and decoding them.
  double exchange = 0;  // Waiting for other workers and for the sum.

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

}  // namespace trainerd
