// This part of the report looks for faults in the data: wrong labels, and near-duplicates.

#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "base/text.h"
#include "daemon/cli/html_report/run_analysis.h"

namespace trainerd::cli {
namespace {

using report::csv_cell;

struct Suspect {
  Index row;
  double loss;
  std::string suggested;
};

// A model has seen its training labels, and may have learned the wrong ones too. So each label is
// judged by a linear head that was fitted to the other folds.
std::vector<Suspect> find_suspects(const RunAnalysis& run) {
  constexpr double kUnusualSquaredError = 6;  // This is about 2.5 times the typical error.
  TaskInfo info = run.task->info();
  info.thresholds.clear();
  const std::unique_ptr<const Task> task = Task::make({info, run.task->names(), run.data.targets});
  const LabeledLogits outputs = run.is_out_of_fold ? run.scored.outputs : run.held_out_logits();
  if (outputs.size() == 0) return {};
  const double mean_loss = task->evaluate(outputs).mean_loss();
  std::vector<Suspect> suspects;
  for (Index row = 0; row < outputs.size(); ++row) {
    const std::vector<double> scores = task->scores(outputs.row(row));
    const double loss = task->loss(outputs.row(row), outputs.labels[row], {});
    const bool disagrees =
        info.kind == TaskKind::regression
            ? loss > kUnusualSquaredError * mean_loss
            : task->predicted(scores) != run.data.classes_of(outputs.labels[row]);
    if (disagrees) suspects.push_back({row, loss, report::predicted_text(*task, scores)});
  }
  std::ranges::stable_sort(suspects, std::greater<>(), &Suspect::loss);
  return suspects;
}

struct Match {
  Index validation = 0;  // These two are rows of their splits.
  Index training = 0;
  float similarity = 0;
};

// The rows must have a length of 1. This returns the nearest training row of each validation row.
std::vector<Match> nearest_rows(MatrixView validation, MatrixView training) {
  constexpr Index kRowsAtOnce = 128;
  std::vector<Match> matches(validation.rows);
  parallel_tasks(ceil_div(validation.rows, kRowsAtOnce), [&](Index item) {
    const Range rows = piece(item, kRowsAtOnce, validation.rows);
    std::vector<float> products(rows.size() * training.rows);
    multiply_matrices(validation.rows_in(rows), training.transposed(), products.data());
    for (Index row = rows.begin; row < rows.end; ++row) {
      const auto own =
          std::span(products).subspan((row - rows.begin) * training.rows, training.rows);
      const auto best = std::ranges::max_element(own);
      matches[row] = {row, best - own.begin(), *best};
    }
  });
  return matches;
}

// All features share much of their direction, which says nothing about an image.
LabeledFeatures as_directions(LabeledFeatures features, const LabeledFeatures& training) {
  std::vector<float> mean(training.width);
  for (std::size_t at = 0; at < training.values.size(); ++at)
    mean[at % mean.size()] += training.values[at] / static_cast<float>(training.size());
  for (Index n = 0; n < features.size(); ++n) {
    const std::span<float> row =
        std::span(features.values).subspan(n * features.width, features.width);
    std::ranges::transform(row, mean, row.begin(), std::minus<>());
    const float length = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 1e-12F));
    for (float& value : row) value /= length;
  }
  return features;
}

// Sketches find copies that were resized or compressed. A frozen backbone's features also find
// those that were cropped or mirrored. A network that was trained on the labels makes a whole class
// alike.
std::vector<Match> find_near_duplicates(const RunAnalysis& run) {
  constexpr float kSameSketch = 0.98F;
  constexpr float kSameFeatures = 0.92F;
  const auto sketches = [](const RunAnalysis::Split& split) {
    return MatrixView{split.sketches.data(), split.features.size(), RunAnalysis::kSketchValues};
  };
  std::vector<Match> matches = nearest_rows(sketches(run.validation), sketches(run.training));
  for (Match& match : matches) {
    if (match.similarity < kSameSketch) match.similarity = 0;
  }
  if (run.has_frozen_backbone) {
    const LabeledFeatures& training = run.training.features;
    for (const Match& match :
         nearest_rows(as_directions(run.validation.features, training).matrix(),
                      as_directions(training, training).matrix())) {
      if (matches[match.validation].similarity == 0 && match.similarity >= kSameFeatures)
        matches[match.validation] = match;
    }
  }
  std::erase_if(matches, [](const Match& match) { return match.similarity == 0; });
  std::ranges::stable_sort(matches, std::greater<>(), &Match::similarity);
  return matches;
}

std::string suspects_part(const RunAnalysis& run, const std::string& name, std::string& csv) {
  constexpr Index kMaxShown = 50;
  const std::vector<Suspect> suspects = find_suspects(run);
  const SharedDataset& split = run.data.training;
  std::string figures;
  Index rank = 0;
  for (const auto& [row, loss, suggested] : suspects) {
    const Index sample = run.training.samples[row];
    const std::string label = run.data.label_text(split->label(sample));
    csv +=
        fmt::format("{},label,{},{},{},{},,{:.4g}\n", csv_cell(name), ++rank,
                    csv_cell(split->name_of(sample)), csv_cell(label), csv_cell(suggested), loss);
    if (rank > kMaxShown) continue;
    figures += run.figure({split, sample,
                           fmt::format("<span>labeled</span> {}<br><span>looks like</span> {}",
                                       html_list(label), html_list(suggested))});
  }
  return fmt::format(
      "<h3>The training labels that are most likely wrong</h3>"
      "<p>A linear head that had not seen the image disagrees with {} of the {}.{}</p>"
      "<div class=gallery>{}</div>",
      suspects.size(), count_of(run.training.features.size(), "label"),
      suspects.size() > 1 ? " The surest come first, and many of the later ones are only hard."
                          : "",
      figures);
}

std::string duplicates_part(const RunAnalysis& run, const std::string& name, std::string& csv) {
  constexpr Index kMaxShown = 24;
  if (run.validation.samples.empty()) return "";
  const std::vector<Match> matches = find_near_duplicates(run);
  std::string figures;
  Index rank = 0;
  for (const Match& match : matches) {
    const Index ours = run.validation.samples[match.validation];
    const Index theirs = run.training.samples[match.training];
    csv += fmt::format("{},duplicate,{},{},{},,{},{:.4g}\n", csv_cell(name), ++rank,
                       csv_cell(run.scored_split->name_of(ours)),
                       csv_cell(run.data.label_text(run.scored_split->label(ours))),
                       csv_cell(run.data.training->name_of(theirs)), match.similarity);
    if (rank > kMaxShown) continue;
    figures += fmt::format("<div class=twins>{}{}</div>",
                           run.figure({run.scored_split, ours,
                                       fmt::format("validation, {:.2f} alike", match.similarity)}),
                           run.figure({run.data.training, theirs, "training"}));
  }
  return fmt::format(
      "<h3>Near-duplicates across the splits</h3><p>{}</p><div class=gallery>{}</div>",
      matches.empty()
          ? "No validation image looks like a copy of a training image."
          : fmt::format(
                "Training has a likely copy of {} of the {}. Copies make the score too good.",
                matches.size(), run.describe_scored()),
      figures);
}

}  // namespace

std::string data_faults(const RunAnalysis& run, const std::string& name, std::string& csv) {
  if (!run.why_unexamined.empty())
    return fmt::format("<p>The training images were not examined, because {}.</p>",
                       run.why_unexamined);
  if (run.training.samples.empty()) return "<p>No training image can be read.</p>";
  const std::string suspects = suspects_part(run, name, csv);
  return suspects + duplicates_part(run, name, csv);
}

}  // namespace trainerd::cli
