// A FoldSummary gives the mean and the spread of each metric over the folds of a cross-validation.
#pragma once

#include "models/task/task.h"

namespace trainerd::report {

class FoldSummary {
 public:
  // Every fold must have the same metrics.
  void add(const std::vector<Metric>& fold);

  // This is a table for the console, with a row for each metric.
  std::string text() const;
  // This is the content of folds.json.
  std::string json() const;

 private:
  struct Row {
    std::string key;
    std::vector<double> folds{};

    double mean() const;
    double deviation() const;  // It is the sample's, which divides by one fold fewer.
  };

  std::vector<Row> rows_;
};

}  // namespace trainerd::report
