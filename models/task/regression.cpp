#include "models/task/regression.h"

#include <cmath>
#include <numeric>

#include "models/task/uncertainty.h"

namespace trainerd::inline models {
namespace {

double in_users_units(const TaskInfo& info, Index column, float output) {
  return info.means[column] + info.deviations[column] * output;
}

class Regression final : public Task {
 public:
  using Task::Task;

  std::vector<float> target_rows() const override {
    std::vector<float> rows;
    rows.reserve(targets().values.size());
    for (const double value : targets().values)
      rows.push_back(static_cast<float>(standardized(std::ssize(rows) % width(), value)));
    return rows;
  }

  std::vector<double> scores(std::span<const float> logits) const override {
    std::vector<double> values(width());
    for (Index column = 0; column < width(); ++column)
      values[column] = in_users_units(info(), column, logits[column]);
    return values;
  }

  std::vector<Index> predicted(std::span<const double> /*scores*/) const override {
    std::vector<Index> columns(width());
    std::iota(columns.begin(), columns.end(), 0);
    return columns;
  }

  double loss(std::span<const float> logits, std::int32_t label,
              std::span<float> gradient) const override {
    const auto columns = static_cast<double>(width());
    double sum = 0;
    for (Index column = 0; column < width(); ++column) {
      const double error = logits[column] - standardized(column, target(label)[column]);
      sum += error * error;
      if (!gradient.empty()) gradient[column] = static_cast<float>(2 * error / columns);
    }
    return sum / columns;
  }

  Evaluation evaluate(const LabeledLogits& outputs) const override {
    Evaluation result = sum_losses(outputs);
    const RegressionErrors mean = mean_errors(outputs, {});
    result.metrics = {
        main_metric(info().kind, mean.r2), {"mae", "MAE", mean.mae}, {"rmse", "RMSE", mean.rmse}};
    for (Index column = 0; width() > 1 && column < width(); ++column) {
      const RegressionErrors own = RegressionErrors::of(*this, outputs, column);
      const std::string& name = names()[column];
      result.metrics.insert(result.metrics.end(), {{"r2/" + name, "R² of " + name, own.r2},
                                                   {"mae/" + name, "MAE of " + name, own.mae},
                                                   {"rmse/" + name, "RMSE of " + name, own.rmse}});
    }
    result.interval = bootstrap_interval(
        outputs, [&](std::span<const int> counts) { return mean_errors(outputs, counts).r2; });
    return result;
  }

 private:
  double standardized(Index column, double value) const {
    return (value - info().means[column]) / info().deviations[column];
  }

  RegressionErrors mean_errors(const LabeledLogits& outputs, std::span<const int> counts) const {
    const auto columns = static_cast<double>(width());
    RegressionErrors mean;
    for (Index column = 0; column < width(); ++column) {
      const RegressionErrors own = RegressionErrors::of(*this, outputs, column, counts);
      mean = {mean.mae + own.mae / columns, mean.rmse + own.rmse / columns,
              mean.r2 + own.r2 / columns};
    }
    return mean;
  }
};

}  // namespace

RegressionErrors RegressionErrors::of(const Task& task, const LabeledLogits& outputs, Index column,
                                      std::span<const int> counts) {
  double total = 0;
  double absolute = 0;
  double squares = 0;
  // Welford's update gives exactly no spread for values that are all the same.
  double mean = 0;
  double spread = 0;
  for (Index n = 0; n < outputs.size(); ++n) {
    const double count = counts.empty() ? 1 : counts[n];
    if (count == 0) continue;
    const double value = task.target(outputs.labels[n])[column];
    const double error = in_users_units(task.info(), column, outputs.row(n)[column]) - value;
    total += count;
    absolute += count * std::abs(error);
    squares += count * error * error;
    const double distance = value - mean;
    mean += distance * (count / total);
    spread += count * distance * (value - mean);
  }
  const double r2_of_constant = squares == 0 ? 1 : 0;
  return {absolute / total, std::sqrt(squares / total),
          spread > 0 ? 1 - squares / spread : r2_of_constant};
}

std::unique_ptr<const Task> make_regression(Task::Description description) {
  return std::make_unique<Regression>(std::move(description));
}

}  // namespace trainerd::inline models
