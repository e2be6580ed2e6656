// This header has the schedule of validations, and the history that early stopping depends on.
#pragma once

#include "daemon/config/settings.h"
#include "data/loading/order.h"

namespace trainerd::config {

// All workers keep the same history, and checkpoints store it.
struct ValidationHistory {
  Index step = -1;   // The last validation was at this step.
  double score = 0;  // This is the task's main metric.
  Index best_step = -1;
  double best_score = 0;
  Index misses = 0;  // This many validations have followed the last rise of the score.
  double best_loss = 0;

  // Of equal scores, the one with the lower loss is best. A validation that is repeated after a
  // failure counts once.
  void add(Index at, double new_score, double loss);

  std::string encode() const;
  static ValidationHistory decode(std::string_view text);
};

// A run validates at these times and at its end.
struct ValidationPlan {
  Index every_steps = 0;
  std::vector<double> steps{};
  double every_epochs = 1;
  std::vector<double> epochs{};
  Index patience = 0;
  std::optional<double> goal{};
  bool keeps_best = true;
  std::string metric{};  // This is the title of the main metric.

  // Throws BadInput.
  static ValidationPlan from(const Settings& settings);

  bool is_due(const Epochs& epoch_size, const Position& at) const;
  bool may_end_early() const { return patience > 0 || goal; }
  // Returns why the run should stop early, or "".
  std::string reason_to_end(const ValidationHistory& history) const;
};

}  // namespace trainerd::config
