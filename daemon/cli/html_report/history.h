// A History is what a train folder's metrics and settings say about its run so far.
#pragma once

#include "daemon/cli/html_report/html.h"
#include "daemon/config/command_config.h"
#include "daemon/report/time_watch.h"

namespace trainerd::cli {

struct History {
  // Throws BadInput.
  explicit History(const Path& train_dir);

  // A change is a worker joining or leaving, or a resume.
  struct Change {
    Index step;
    Index workers;
    std::string cause;
    std::string detail;
    double time;
    std::optional<double> gap_seconds{};  // This lies between the logged steps on either side.
  };

  Path folder;
  config::Settings settings;
  std::string data_fingerprint;
  ClassMap classes;
  std::vector<Point> loss, learning_rate, speed, validation_loss, top1;
  std::vector<Change> changes;
  report::TimeSplit time;
  Index step = 0;
  bool is_finished = false;
  double seconds = 0;  // This is the time from the first record to the last.
};

// Classifies the run's validation images, and returns HTML with each class's accuracy, the
// confusion matrix and the worst mistakes. Throws Error.
std::string class_results(const History& run, const config::ReportConfig& config);

}  // namespace trainerd::cli
