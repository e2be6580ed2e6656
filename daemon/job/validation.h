#pragma once

#include "daemon/job/settings.h"
#include "data/order.h"

namespace trainerd {

// How a run's validations have gone. All workers have the same.
struct TrackRecord {
  Index step = -1;  // Of the last one.
  double top1 = 0;
  Index best_step = -1;
  double best_top1 = 0;
  Index misses = 0;  // Since the best.

  // One that is repeated after a failure counts once.
  void add(Index at, double accuracy);

  std::string encode() const;
  static TrackRecord decode(std::string_view text);
};

// When a run validates, besides at its end, and when that ends it early.
struct ValidationPlan {
  Index every_steps = 0;
  std::vector<double> steps{};
  double every_epochs = 1;
  std::vector<double> epochs{};
  Index patience = 0;
  std::optional<double> goal{};
  bool keeps_best = true;

  // Throws BadInput.
  static ValidationPlan from(const Settings& settings);

  bool is_due(const Epochs& cut, const Position& at) const;
  bool may_end_early() const { return patience > 0 || goal; }
  // Why the run need not go on, or "".
  std::string reason_to_end(const TrackRecord& record) const;
};

}  // namespace trainerd
