// This part of the report shows how a multi-label model does on each tag.

#include "daemon/cli/html_report/run_analysis.h"
#include "models/task/multilabel.h"

namespace trainerd::cli {
namespace {

struct TagResult {
  Index tag;
  TagRanking ranking;
  double average_precision;
  double threshold;
};

std::string tag_table(const std::vector<TagResult>& tags, const Task& task) {
  constexpr std::size_t kMaxTags = 20;
  std::vector<std::vector<std::string>> rows;
  for (const TagResult& one : std::span(tags).first(std::min(tags.size(), kMaxTags))) {
    const TagCounts counts = one.ranking.counts_at(one.threshold);
    rows.push_back({html(task.names()[one.tag]), fmt::format("{}", counts.actual),
                    percent(one.average_precision), fmt::format("{:.2f}", one.threshold),
                    percent(counts.precision()), percent(counts.recall()), percent(counts.f1())});
  }
  return fmt::format(
      "<div><h3>{}</h3>{}</div>",
      tags.size() > kMaxTags ? fmt::format("The {} weakest of {} tags", kMaxTags, tags.size())
                             : "Each tag, weakest first",
      table({"Tag", ">Images", ">AP", ">Threshold", ">Precision", ">Recall", ">F1"}, rows));
}

std::string precision_recall_chart(const std::vector<TagResult>& tags, const Task& task) {
  std::vector<Curve> curves;
  std::string legend;
  for (std::size_t i = 0; i < std::min(tags.size(), kColours.size()); ++i) {
    Curve& curve = curves.emplace_back(Curve{{}, kColours[i]});
    for (const TagCounts& counts : tags[i].ranking.counts_at_each_hit())
      curve.points.push_back({100 * counts.recall(), 100 * counts.precision()});
    legend += fmt::format("{}{} &nbsp; ", key_of(kColours[i]), html(task.names()[tags[i].tag]));
  }
  return fmt::format("<div>{}<p>{}</p></div>",
                     chart("Precision against recall", curves, "%", "recall, %"), legend);
}

}  // namespace

std::string tag_results(const RunAnalysis& run) {
  const Task& task = *run.task;
  const LabeledLogits& outputs = run.scored.outputs;
  const Evaluation score = task.evaluate(outputs);
  std::vector<TagResult> tags;
  for (Index tag = 0; tag < task.width(); ++tag) {
    TagRanking ranking(task, outputs, tag);
    if (const std::optional<double> precision = ranking.average_precision())
      tags.push_back({tag, std::move(ranking), *precision, score.thresholds[tag]});
  }
  std::ranges::stable_sort(tags, {}, &TagResult::average_precision);
  const auto is_wrong = [&](Index row) {
    return task.predicted(task.scores(outputs.row(row))) !=
           run.data.classes_of(outputs.labels[row]);
  };
  const auto caption = [&](Index row) {
    return fmt::format("<span>has</span> {}<br><span>given</span> {}",
                       html_list(run.data.label_text(outputs.labels[row])),
                       html_list(report::predicted_text(task, task.scores(outputs.row(row)))));
  };
  return fmt::format("<p>{} has a mAP of {} and an F1 of {} on {}.</p><div class=pair>{}{}</div>{}",
                     html(run.trained.path.filename().native()), percent(score.metrics[0].value),
                     percent(score.metrics[1].value), run.describe_scored(), tag_table(tags, task),
                     precision_recall_chart(tags, task), run.worst_images(is_wrong, caption));
}

}  // namespace trainerd::cli
