// `trainerd predict` runs a model on image files, and prints the results as a table, CSV or JSON.

#include <algorithm>
#include <cmath>

#include "base/encoding.h"
#include "base/json.h"
#include "base/text.h"
#include "daemon/cli/commands.h"
#include "daemon/cli/image_files.h"
#include "daemon/report/prediction_table.h"
#include "daemon/train/features.h"

namespace trainerd::cli {
namespace {

using report::csv_cell;

// JSON can spell any valid name, so only one that is not UTF-8 is escaped as in the other formats.
std::string json_name(const std::string& name) {
  return as_utf8(name) == name ? name : printable(name);
}

class PredictionPrinter {
 public:
  PredictionPrinter(const config::PredictConfig& config, const ImageFiles& images, const Task& task)
      : images_(images),
        task_(task),
        kind_(task.info().kind),
        top_(config.top),
        format_(config.format) {
    if (format_.empty()) format_ = images.has_table() ? "labels" : "table";
    // Only classes have ranks, and a regression's label is its values.
    if ((format_ == "csv" && kind_ != TaskKind::classification) ||
        (format_ == "labels" && kind_ == TaskKind::regression))
      format_ = "scores";
    constexpr std::size_t kMaxWidth = 60;
    for (Index i = 0; i < images.size(); ++i)
      width_ = std::clamp(printable(images.id_of(i)).size(), width_, kMaxWidth);
  }

  void print_header() const {
    const std::string& id = images_.id_heading();
    const bool is_plain =
        std::ranges::all_of(id, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
    const std::string first = is_plain ? id : csv_cell(id);
    if (format_ == "csv") print_result("file,rank,label,class,score\n");
    if (format_ == "labels")
      print_result(first + (kind_ == TaskKind::multilabel ? ",labels\n" : ",label\n"));
    if (format_ == "scores") print_result(first + report::score_headings(task_) + "\n");
    if (format_ != "table") return;
    print_result(kind_ == TaskKind::regression
                     ? fmt::format("{:<{}}  {:>12}  Column\n", "File", width_, "Value")
                     : fmt::format("{:<{}}  {:>6}  {}\n", "File", width_, "Score",
                                   kind_ == TaskKind::multilabel ? "Tag" : "Class"));
  }

  void print(Index sample, std::span<const float> logits) {
    print_unreadable_before(sample);
    next_ = sample + 1;
    if (format_ == "logits") return print_result(logits_line(sample, logits));
    if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
      throw Failure("these weights give scores that are not finite");
    const std::vector<double> scores = task_.scores(logits);
    const std::string id = id_cell(sample);
    print_result(
        format_ == "labels"
            ? fmt::format("{},{}\n", id, report::csv_label(report::predicted_text(task_, scores)))
        : format_ == "scores" ? id + report::score_cells(scores) + "\n"
        : format_ == "json"   ? json_line(sample, json_members(scores))
        : format_ == "csv"    ? ranked_rows(id, scores)
                              : table_rows(sample, scores));
  }

  // In the formats with a row for each image, an unreadable one keeps its row, with empty cells.
  void print_unreadable_before(Index sample) {
    if (format_ != "labels" && format_ != "scores") return;
    for (; next_ < sample; ++next_)
      print_result(id_cell(next_) + std::string(format_ == "labels" ? 1 : task_.width(), ',') +
                   "\n");
  }

 private:
  // A table's ids were in a CSV already, and the output must join with it.
  std::string id_cell(Index sample) const {
    const std::string& id = images_.id_of(sample);
    return images_.has_table() ? report::csv_quoted(id) : csv_cell(id);
  }

  std::vector<Prediction> shown(std::span<const double> scores) const {
    if (kind_ == TaskKind::classification) return top_predictions(scores, top_);
    std::vector<Prediction> predictions;
    for (const Index output : task_.predicted(scores))
      predictions.push_back({output, scores[output]});
    return predictions;
  }

  std::string table_rows(Index sample, std::span<const double> scores) const {
    std::string rows;
    const std::string id = printable(images_.id_of(sample));
    for (const auto& [output, score] : shown(scores)) {
      rows += fmt::format("{:<{}}  {}  {}\n", rows.empty() ? id : "", width_,
                          kind_ == TaskKind::regression ? fmt::format("{:>12.6g}", score)
                                                        : fmt::format("{:.4f}", score),
                          printable(task_.names()[output]));
    }
    return rows.empty() ? fmt::format("{:<{}}  {:>6}  (none)\n", id, width_, "") : rows;
  }

  std::string ranked_rows(const std::string& id, std::span<const double> scores) const {
    std::string rows;
    Index rank = 0;
    for (const auto& [label, score] : shown(scores))
      rows += fmt::format("{},{},{},{},{:.6g}\n", id, ++rank, label, csv_cell(task_.names()[label]),
                          score);
    return rows;
  }

  std::string json_members(std::span<const double> scores) const {
    std::vector<std::string> parts;
    if (kind_ == TaskKind::classification) {
      for (const auto& [label, score] : shown(scores))
        parts.push_back(json_object(
            {{"label", label}, {"class", json_name(task_.names()[label])}, {"score", score}}));
      return fmt::format("\"top\": [{}]", join(parts, ", "));
    }
    JsonFields by_name;
    for (Index output = 0; output < task_.width(); ++output)
      by_name.emplace_back(json_name(task_.names()[output]), scores[output]);
    if (kind_ == TaskKind::regression) return "\"values\": " + json_object(by_name);
    for (const Index tag : task_.predicted(scores)) parts.push_back(by_name[tag].first);
    return fmt::format(R"("labels": {}, "scores": {})", json_strings(parts), json_object(by_name));
  }

  std::string logits_line(Index sample, std::span<const float> logits) const {
    std::vector<std::string> numbers;
    for (const float logit : logits)
      numbers.push_back(std::isfinite(logit) ? fmt::format("{}", logit) : "null");
    return json_line(sample, fmt::format("\"logits\": [{}]", join(numbers, ", ")));
  }

  std::string json_line(Index sample, const std::string& members) const {
    JsonFields names{{"file", json_name(images_.name_of(sample))}};
    if (images_.has_table()) names.emplace_back("id", json_name(images_.id_of(sample)));
    std::string head = json_object(names);
    head.pop_back();
    return fmt::format("{}, {}}}\n", head, members);
  }

  const ImageFiles& images_;
  const Task& task_;
  TaskKind kind_;
  Index top_;
  std::string format_;
  std::size_t width_ = 4;
  Index next_ = 0;
};

}  // namespace

void predict(const config::PredictConfig& config) {
  const auto images = std::make_shared<ImageFiles>(config.images);
  using enum TrainedModel::Backbone;
  const TrainedModel trained(config.model, config.format == "logits" ? gives_features : refused);
  if (config.names_top && !trained.classes.task.is_classification())
    throw BadInput("--top is for classes, and these weights are for --task={}",
                   name_of(trained.classes.task.kind));
  images->prepare_for(trained);
  const std::unique_ptr<const Task> task =
      Task::make({trained.classes.task, trained.classes.names});
  const InferenceDevice device(trained.config);
  PredictionPrinter printer(config, *images, *task);
  printer.print_header();
  const std::vector<BadSample> bad = trained.run(
      device.backend(),
      {images, train::evenly_spaced_samples(*images, images->size()), trained.input(),
       trained.model.logits(), config.averages_flips},
      [&](Index sample, std::span<const float> logits) { printer.print(sample, logits); });
  printer.print_unreadable_before(images->size());
  images->report(bad);
}

}  // namespace trainerd::cli
