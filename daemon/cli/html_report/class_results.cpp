// This part of the report shows how a run's model does on each class.

#include <cmath>
#include <numeric>

#include "base/task_progress.h"
#include "base/text.h"
#include "daemon/cli/html_report/history.h"
#include "daemon/cli/trained_model.h"
#include "daemon/config/data_location.h"
#include "daemon/launch/machine.h"
#include "daemon/train/scored_data.h"
#include "data/image/codec.h"

namespace trainerd::cli {
namespace {

constexpr std::size_t kMaxListed = 20;
constexpr std::size_t kMaxInMatrix = 12;
constexpr std::size_t kMaxMistakes = 24;

struct Mistake {
  double margin;  // The predicted class's logit exceeds the true class's by this much.
  std::string file;
  Index label;
  Prediction predicted;
  std::vector<std::uint8_t> pixels;
};

struct ConfusionMatrix {
  std::vector<Index> samples;                         // This counts the samples of each class.
  std::map<std::pair<Index, Index>, Index> counts{};  // The key is (true, predicted).
  std::vector<Mistake> worst{};

  Index count(Index label, Index predicted) const {
    const auto found = counts.find({label, predicted});
    return found == counts.end() ? 0 : found->second;
  }
  double share(Index label, Index predicted) const {
    return static_cast<double>(count(label, predicted)) /
           static_cast<double>(std::max<Index>(samples[label], 1));
  }

  void add(const Dataset& images, Index sample, std::span<const float> logits,
           std::span<const std::uint8_t> pixels) {
    const Index label = images.label(sample);
    const Prediction predicted = top_predictions(logits, 1)[0];
    ++samples[label];
    ++counts[{label, predicted.label}];
    if (predicted.label == label) return;
    const double margin = logits[predicted.label] - logits[label];
    const auto place =
        std::ranges::find_if(worst, [&](const Mistake& other) { return other.margin < margin; });
    worst.insert(
        place, {margin, images.name_of(sample), label, predicted, {pixels.begin(), pixels.end()}});
    if (worst.size() > kMaxMistakes) worst.pop_back();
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

std::string gallery(const ConfusionMatrix& matrix, const ClassMap& classes, ImageShape shape) {
  constexpr Index kSmallSide = 64;
  if (matrix.worst.empty()) return "<p>It makes no mistake on these images.</p>";
  const bool is_small = shape.width <= kSmallSide || shape.channels % 2 == 0;
  std::string figures;
  for (const Mistake& one : matrix.worst) {
    const std::string url = is_small
                                ? as_data_url("image/png", encode_png(shape, one.pixels))
                                : as_data_url("image/jpeg", encode_jpeg(shape, one.pixels, 80));
    figures += fmt::format(
        "<figure><img src=\"{0}\" alt=\"{1}\" title=\"{1}\" "
        "class=\"{2}\"><figcaption><span>is</span> {3}<br><span>taken for</span> {4} "
        "<span>{5:.0f}%<br>{6}</span></figcaption></figure>\n",
        url, html(one.file), is_small ? "small" : "", html(classes.names[one.label]),
        html(classes.names[one.predicted.label]), 100 * one.predicted.score,
        html(Path(one.file).filename().native()));
  }
  return fmt::format(
      "<h3>The surest mistakes, which are often wrong labels</h3><div class=gallery>{}</div>",
      figures);
}

Data open_for_report(DataOptions options) {
  options.use = DataOptions::Use::inspection;
  options.max_in_memory_bytes = launch::free_memory_bytes();
  return open_data(options);
}

}  // namespace

std::string class_results(const History& run, const config::ReportConfig& config) {
  const config::Settings scored = train::settings_to_score(
      config.given, {run.settings, run.data_fingerprint, run.classes}, open_for_report);
  std::optional<DataOptions> options = config::ReportConfig::data_of(scored, run.settings);
  if (!options) return "<p>Its data is synthetic.</p>";
  const TrainedModel trained(config.model_of(run.folder));
  options->known_classes = trained.classes;
  const Data data = open_for_report(*options);
  const bool is_other = config::ScoredData(config.given, run.settings).has_new_paths() &&
                        data.fingerprint != run.data_fingerprint;
  if (!data.validation && !is_other)
    throw BadInput("{} has no validation part", options->path.string());
  const SharedDataset& split = data.validation ? data.validation : data.training;
  const Dataset& images = *split;
  ImageShape shape = trained.config.input.keeps_size_of(data)
                         ? data.common_shape.value_or(trained.input())
                         : trained.input();
  shape.channels = trained.input().channels;

  std::vector<Index> samples(std::min(config.max_images, images.size()));
  for (Index n = 0; n < std::ssize(samples); ++n)
    samples[n] = n * images.size() / std::ssize(samples);
  ConfusionMatrix matrix{std::vector<Index>(trained.classes.size())};
  TaskProgress progress("classifying", std::ssize(samples));
  Index done = 0;
  trained.classify(split, samples, shape, [&](Index sample, auto logits, auto pixels) {
    matrix.add(images, sample, logits, pixels);
    progress.show(++done);
  });
  if (done == 0) throw BadInput("no validation image can be read");

  Index right = 0;
  for (const Index label : matrix.ranking()) right += matrix.count(label, label);
  return fmt::format(
      "<p>{} gets {} of {} right{}.</p>{}<div class=pair>{}{}</div>{}",
      html(trained.path.filename().native()),
      percent(static_cast<double>(right) / static_cast<double>(done)),
      count_of(done, data.validation ? "validation image" : "image"),
      done < images.size() ? fmt::format(", out of the {} that there are", images.size()) : "",
      is_other ? fmt::format("<p>They are from {}, which differs from the run's own data.</p>",
                             html(options->path.native()))
               : "",
      class_table(matrix, trained.classes), matrix_table(matrix, trained.classes),
      gallery(matrix, trained.classes, shape));
}

}  // namespace trainerd::cli
