#include "daemon/report/fold_summary.h"

#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "base/json.h"
#include "base/text.h"

namespace trainerd::report {

double FoldSummary::Row::mean() const {
  return std::accumulate(folds.begin(), folds.end(), 0.0) / static_cast<double>(folds.size());
}

double FoldSummary::Row::deviation() const {
  const double centre = mean();
  double squares = 0;
  for (const double value : folds) squares += (value - centre) * (value - centre);
  return std::sqrt(squares / std::max(static_cast<double>(folds.size()) - 1, 1.0));
}

void FoldSummary::add(const std::vector<Metric>& fold) {
  for (const Metric& metric : fold) {
    const auto row = std::ranges::find(rows_, metric.key, &Row::key);
    (row == rows_.end() ? rows_.emplace_back(Row{metric.key}) : *row).folds.push_back(metric.value);
  }
}

std::string FoldSummary::text() const {
  std::size_t width = 0;
  for (const Row& row : rows_) width = std::max(width, printable(row.key).size());
  std::string table =
      fmt::format("Cross-validation on {} folds: the mean, the standard deviation and each fold\n",
                  rows_.front().folds.size());
  for (const Row& row : rows_) {
    table += fmt::format("  {:<{}}  {:.4f} +/- {:.4f}  ({:.4f})\n", printable(row.key), width,
                         row.mean(), row.deviation(), fmt::join(row.folds, " "));
  }
  return table;
}

std::string FoldSummary::json() const {
  std::vector<std::string> objects;
  for (const Row& row : rows_) {
    std::string object =
        json_object({{"metric", row.key}, {"mean", row.mean()}, {"std", row.deviation()}});
    object.pop_back();
    objects.push_back(fmt::format(R"({}, "folds": [{}]}})", object, fmt::join(row.folds, ", ")));
  }
  return fmt::format("{{\"format_version\": 1, \"metrics\": [\n{}\n]}}\n", join(objects, ",\n"));
}

}  // namespace trainerd::report
