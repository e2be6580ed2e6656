// This part of the report shows how a run's model does on each class.

#include <cmath>
#include <numeric>

#include "base/text.h"
#include "daemon/cli/html_report/run_analysis.h"

namespace trainerd::cli {
namespace {

constexpr std::size_t kMaxListed = 20;
constexpr std::size_t kMaxInMatrix = 12;

struct ConfusionMatrix {
  std::vector<Index> samples;                         // This counts the samples of each class.
  std::map<std::pair<Index, Index>, Index> counts{};  // The key is (true, predicted).

  Index count(Index label, Index predicted) const {
    const auto found = counts.find({label, predicted});
    return found == counts.end() ? 0 : found->second;
  }
  double share(Index label, Index predicted) const {
    return static_cast<double>(count(label, predicted)) /
           static_cast<double>(std::max<Index>(samples[label], 1));
  }

  // Returns the classes that have samples, the least accurate first.
  std::vector<Index> ranking() const {
    std::vector<Index> labels(samples.size());
    std::iota(labels.begin(), labels.end(), 0);
    std::erase_if(labels, [&](Index label) { return samples[label] == 0; });
    std::ranges::stable_sort(labels, {}, [&](Index label) { return share(label, label); });
    return labels;
  }
};

std::string class_table(const ConfusionMatrix& matrix, const ClassMap& classes) {
  const std::vector<Index> labels = matrix.ranking();
  std::vector<std::vector<std::string>> rows;
  for (const Index label : std::span(labels).first(std::min(labels.size(), kMaxListed))) {
    const std::string accuracy = percent(matrix.share(label, label));
    rows.push_back(
        {html(classes.names[label]), std::to_string(matrix.samples[label]), accuracy,
         fmt::format(
             R"(<div class=bar style="width:140px"><div style="width:{};background:#2f6fde"></div></div>)",
             accuracy)});
  }
  const std::string title = labels.size() > kMaxListed ? fmt::format("The {} weakest of {} classes",
                                                                     kMaxListed, labels.size())
                                                       : "Accuracy by class, weakest first";
  return fmt::format("<div><h3>{}</h3>{}</div>", title,
                     table({"Class", ">Images", ">Top-1", ""}, rows));
}

// Returns all classes if they fit, and otherwise those of the most frequent confusions.
std::vector<Index> classes_in_matrix(const ConfusionMatrix& matrix) {
  std::vector<Index> labels(std::min(matrix.samples.size(), kMaxInMatrix));
  std::iota(labels.begin(), labels.end(), 0);
  if (labels.size() == matrix.samples.size()) return labels;
  std::vector<std::pair<std::pair<Index, Index>, Index>> cells(matrix.counts.begin(),
                                                               matrix.counts.end());
  std::ranges::stable_sort(cells, {}, [](const auto& cell) {
    return std::pair(cell.first.first == cell.first.second, -cell.second);
  });
  labels.clear();
  for (const auto& [pair, count] : cells) {
    for (const Index label : {pair.first, pair.second}) {
      if (labels.size() < kMaxInMatrix && std::ranges::count(labels, label) == 0)
        labels.push_back(label);
    }
  }
  return labels;
}

std::string short_name(const std::string& name) {
  std::size_t length = 16;
  if (name.size() <= length + 2) return html(name);
  while (length > 0 && (name[length] & 0xC0) == 0x80) --length;
  return html(name.substr(0, length)) + "…";
}

std::string matrix_table(const ConfusionMatrix& matrix, const ClassMap& classes) {
  const std::vector<Index> labels = classes_in_matrix(matrix);
  std::string cells = "<thead><tr><th></th>";
  for (const Index label : labels)
    cells += fmt::format("<th><span>{}</span></th>", short_name(classes.names[label]));
  cells += "</tr></thead>";
  for (const Index label : labels) {
    cells += fmt::format("\n<tr><th title=\"{}\">{}</th>", html(classes.names[label]),
                         short_name(classes.names[label]));
    for (const Index predicted : labels) {
      const Index count = matrix.count(label, predicted);
      cells +=
          fmt::format("<td style=\"background:rgba({},{:.2f})\">{}</td>",
                      label == predicted ? "47,111,222" : "224,82,60",
                      (label == predicted ? 0.45 : 0.9) * std::sqrt(matrix.share(label, predicted)),
                      count > 0 ? std::to_string(count) : "");
    }
    cells += "</tr>";
  }
  return fmt::format(
      "<div><h3>{}: labels down, answers across</h3><div "
      "class=matrix><table>{}</table></div></div>",
      std::ssize(labels) < classes.size() ? "The most confused classes" : "Confusion", cells);
}

}  // namespace

std::string class_results(const RunAnalysis& run) {
  const ClassMap& classes = run.trained.classes;
  const LabeledLogits& outputs = run.scored.outputs;
  ConfusionMatrix matrix{std::vector<Index>(classes.size())};
  std::vector<Prediction> answers;
  for (Index row = 0; row < outputs.size(); ++row) {
    answers.push_back(top_predictions(run.task->scores(outputs.row(row)), 1)[0]);
    ++matrix.samples[outputs.labels[row]];
    ++matrix.counts[{outputs.labels[row], answers.back().label}];
  }
  const auto is_wrong = [&](Index row) { return answers[row].label != outputs.labels[row]; };
  const auto caption = [&](Index row) {
    return fmt::format("<span>is</span> {}<br><span>taken for</span> {} <span>{:.0f}%</span>",
                       html(classes.names[outputs.labels[row]]),
                       html(classes.names[answers[row].label]), 100 * answers[row].score);
  };
  return fmt::format("<p>{} gets {} of {} right.</p><div class=pair>{}{}</div>{}",
                     html(run.trained.path.filename().native()),
                     percent(run.task->evaluate(outputs).main().value), run.describe_scored(),
                     class_table(matrix, classes), matrix_table(matrix, classes),
                     run.worst_images(is_wrong, caption));
}

}  // namespace trainerd::cli
