// This part of the report shows how a regression model does on each column.

#include "daemon/cli/html_report/run_analysis.h"
#include "models/task/regression.h"

namespace trainerd::cli {

std::string value_results(const RunAnalysis& run) {
  constexpr Index kMaxCharts = 8;
  const Task& task = *run.task;
  const LabeledLogits& outputs = run.scored.outputs;
  std::vector<std::vector<std::string>> rows;
  std::string charts;
  for (Index column = 0; column < task.width(); ++column) {
    const RegressionErrors errors = RegressionErrors::of(task, outputs, column);
    const std::string name = html(task.names()[column]);
    rows.push_back({name, fmt::format("{:.4g}", errors.mae), fmt::format("{:.4g}", errors.rmse),
                    fmt::format("{:.3f}", errors.r2),
                    fmt::format("{:.4g}", task.info().deviations[column])});
    if (column >= kMaxCharts) continue;
    std::vector<Point> points;
    points.reserve(outputs.size());
    for (Index row = 0; row < outputs.size(); ++row)
      points.push_back(
          {task.target(outputs.labels[row])[column], task.scores(outputs.row(row))[column]});
    charts += scatter_chart(name + ": predicted against true", points);
  }
  const auto caption = [&](Index row) {
    return fmt::format("<span>is</span> {}<br><span>taken for</span> {}",
                       html_list(run.data.label_text(outputs.labels[row])),
                       html_list(report::predicted_text(task, task.scores(outputs.row(row)))));
  };
  return fmt::format(
      "<p>{} has these errors on {}, in the units of each column.</p>{}<div class=pair>{}</div>{}",
      html(run.trained.path.filename().native()), run.describe_scored(),
      table({"Column", ">MAE", ">RMSE", ">R²", ">Deviation in training"}, rows), charts,
      run.worst_images([](Index /*row*/) { return true; }, caption));
}

}  // namespace trainerd::cli
