// A History is what a train folder's metrics and settings say about its run so far.
#pragma once

#include "daemon/cli/html_report/html.h"
#include "daemon/config/command_config.h"
#include "daemon/report/time_watch.h"
#include "models/task/task.h"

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

  struct Best {
    Index step = 0;
    double score = 0;
    double loss = 0;
    std::optional<Interval> interval{};
  };

  struct FoldScore {
    std::string metric;
    double mean;
    double deviation;
  };

  std::string label() const { return (*colour != 0 ? key_of(colour) : "") + html(name); }

  Path folder;
  std::string name;
  const char* colour = "";  // It is empty for a run that the charts leave out.
  config::Settings settings;
  std::string data_fingerprint;
  ClassMap classes;
  std::vector<Point> loss, learning_rate, speed, validation_loss;
  TaskKind task = TaskKind::classification;
  std::vector<Point> scores;  // These are the task's main metric.
  std::optional<Best> best;
  std::vector<FoldScore> fold_scores;  // The main metric comes first.
  std::vector<Change> changes;
  report::TimeSplit time;
  Index step = 0;
  bool is_finished = false;
  double seconds = 0;  // This leaves out the time between a stop and a resume.
};

class Ranking {
 public:
  explicit Ranking(const std::vector<History>& runs);

  std::string as_html() const;
  std::string as_text() const;

  std::vector<const History*> order;  // The best run comes first.

 private:
  std::vector<std::string> titles_{">Rank",     "Run",    "Model", "State", ">Steps",       ">Time",
                                   ">Images/s", "Metric", ">Last", ">Best", ">95% interval"};
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace trainerd::cli
