// A schedule gives the learning rate as a function of the step.
#pragma once

#include <string_view>
#include <vector>

#include "base/index.h"

namespace trainerd::inline models {

struct Schedule {
  struct Piece {
    double first_epoch;
    double rate;
  };

  double initial_rate = 0;
  double warmup_epochs = 0;  // The warm-up is linear from 0 to the initial rate.

  // At most one of the three kinds of decay is set.
  std::vector<Piece> pieces{};
  double epochs_per_decay = 0;
  double decay_factor = 0;
  bool cosine = false;  // The cosine falls from the end of the warm-up to the end of the run.
  double minimum_rate = 0;

  // This parses "RATE;EPOCH;RATE;...;EPOCH;RATE", or throws BadInput.
  static Schedule piecewise(std::string_view text);

  double rate_at(Index step, Index steps_per_epoch, Index total_steps) const;
};

}  // namespace trainerd::inline models
