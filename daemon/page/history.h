#pragma once

#include "base/file.h"
#include "daemon/job/settings.h"
#include "daemon/page/chart.h"
#include "daemon/report/time_split.h"

namespace trainerd {

// What a train folder says of its run so far.
struct History {
  // Throws BadInput.
  explicit History(const Path& train_dir);

  // The workers changed.
  struct Change {
    Index step;
    Index workers;
    std::string cause;
    std::string detail;
    double time;
    std::optional<double> gap_seconds{};  // Between the logged steps on either side.
  };

  Path folder;
  Settings settings;
  std::vector<Point> loss, learning_rate, speed, validation_loss, top1;
  std::vector<Change> changes;
  TimeSplit time;
  Index step = 0;
  bool is_finished = false;
  double seconds = 0;  // From its first record to its last.
};

}  // namespace trainerd
