#pragma once

#include <string_view>
#include <vector>

#include "base/index.h"

namespace trainerd {

// The learning rate as a function of the step.
struct Schedule {
  struct Piece {
    double first_epoch;
    double rate;
  };

  double initial_rate = 0;
  double warmup_epochs = 0;  // A linear ramp from 0 to the initial rate.

  // At most one of the three kinds of decay is set.
  std::vector<Piece> pieces{};
  double epochs_per_decay = 0;
  double decay_factor = 0;
  bool cosine = false;  // Half a period, from the end of the warm-up to the end of the run.
  double minimum_rate = 0;

  // Reads "RATE;EPOCH;RATE;...;EPOCH;RATE". Throws BadInput.
  static Schedule piecewise(std::string_view text);

  double rate_at(Index step, Index steps_per_epoch, Index total_steps) const;
};

}  // namespace trainerd
