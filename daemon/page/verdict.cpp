#include "daemon/page/verdict.h"

#include <cmath>
#include <numeric>

#include "base/progress.h"
#include "base/text.h"
#include "daemon/job/input_options.h"
#include "daemon/launch/machine.h"
#include "daemon/page/html.h"
#include "daemon/weights/trained_model.h"
#include "data/image/codec.h"

namespace trainerd {
namespace {

constexpr std::size_t kMostListed = 20;
constexpr std::size_t kMostInMatrix = 12;
constexpr std::size_t kMostMistakes = 24;

struct Mistake {
  double margin;  // By which the answer's logit beats the label's.
  std::string file;
  Index label;
  Guess answer;
  std::vector<std::uint8_t> pixels;
};

struct Tally {
  std::vector<Index> samples;                          // Of each class.
  std::map<std::pair<Index, Index>, Index> answers{};  // By the label and the answer.
  std::vector<Mistake> worst{};

  Index count(Index label, Index answer) const {
    const auto found = answers.find({label, answer});
    return found == answers.end() ? 0 : found->second;
  }
  double share(Index label, Index answer) const {
    return static_cast<double>(count(label, answer)) /
           static_cast<double>(std::max<Index>(samples[label], 1));
  }

  void add(const Dataset& images, Index sample, std::span<const float> logits,
           std::span<const std::uint8_t> pixels) {
    const Index label = images.label(sample);
    const Guess answer = best_guesses(logits, 1)[0];
    ++samples[label];
    ++answers[{label, answer.label}];
    if (answer.label == label) return;
    const double margin = logits[answer.label] - logits[label];
    const auto place =
        std::ranges::find_if(worst, [&](const Mistake& other) { return other.margin < margin; });
    worst.insert(place,
                 {margin, images.name_of(sample), label, answer, {pixels.begin(), pixels.end()}});
    if (worst.size() > kMostMistakes) worst.pop_back();
  }

  // Those that have samples, the least accurate first.
  std::vector<Index> ranking() const {
    std::vector<Index> labels(samples.size());
    std::iota(labels.begin(), labels.end(), 0);
    std::erase_if(labels, [&](Index label) { return samples[label] == 0; });
    std::ranges::stable_sort(labels, {}, [&](Index label) { return share(label, label); });
    return labels;
  }
};

std::string class_table(const Tally& tally, const ClassMap& classes) {
  const std::vector<Index> labels = tally.ranking();
  std::vector<std::vector<std::string>> rows;
  for (const Index label : std::span(labels).first(std::min(labels.size(), kMostListed))) {
    const std::string accuracy = percent(tally.share(label, label));
    rows.push_back(
        {html(classes.names[label]), std::to_string(tally.samples[label]), accuracy,
         fmt::format(
             R"(<div class=bar style="width:140px"><div style="width:{};background:#2f6fde"></div></div>)",
             accuracy)});
  }
  const std::string title =
      labels.size() > kMostListed
          ? fmt::format("The {} weakest of {} classes", kMostListed, labels.size())
          : "Accuracy by class, weakest first";
  return fmt::format("<div><h3>{}</h3>{}</div>", title,
                     table({"Class", ">Images", ">Top-1", ""}, rows));
}

// All of them, or those of the commonest confusions.
std::vector<Index> classes_in_matrix(const Tally& tally) {
  std::vector<Index> labels(std::min(tally.samples.size(), kMostInMatrix));
  std::iota(labels.begin(), labels.end(), 0);
  if (labels.size() == tally.samples.size()) return labels;
  std::vector<std::pair<std::pair<Index, Index>, Index>> cells(tally.answers.begin(),
                                                               tally.answers.end());
  std::ranges::stable_sort(cells, {}, [](const auto& cell) {
    return std::pair(cell.first.first == cell.first.second, -cell.second);
  });
  labels.clear();
  for (const auto& [pair, count] : cells) {
    for (const Index label : {pair.first, pair.second}) {
      if (labels.size() < kMostInMatrix && std::ranges::count(labels, label) == 0)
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

std::string confusion_matrix(const Tally& tally, const ClassMap& classes) {
  const std::vector<Index> labels = classes_in_matrix(tally);
  std::string cells = "<thead><tr><th></th>";
  for (const Index label : labels)
    cells += fmt::format("<th><span>{}</span></th>", short_name(classes.names[label]));
  cells += "</tr></thead>";
  for (const Index label : labels) {
    cells += fmt::format("\n<tr><th title=\"{}\">{}</th>", html(classes.names[label]),
                         short_name(classes.names[label]));
    for (const Index answer : labels) {
      const Index count = tally.count(label, answer);
      cells += fmt::format("<td style=\"background:rgba({},{:.2f})\">{}</td>",
                           label == answer ? "47,111,222" : "224,82,60",
                           (label == answer ? 0.45 : 0.9) * std::sqrt(tally.share(label, answer)),
                           count > 0 ? std::to_string(count) : "");
    }
    cells += "</tr>";
  }
  return fmt::format(
      "<div><h3>{}: labels down, answers across</h3><div "
      "class=matrix><table>{}</table></div></div>",
      std::ssize(labels) < classes.size() ? "The most confused classes" : "Confusion", cells);
}

std::string gallery(const Tally& tally, const ClassMap& classes, ImageShape shape) {
  constexpr Index kSmallSide = 64;
  if (tally.worst.empty()) return "<p>It makes no mistake on these images.</p>";
  const bool is_small = shape.width <= kSmallSide || shape.channels % 2 == 0;
  std::string figures;
  for (const Mistake& one : tally.worst) {
    const std::string url = is_small
                                ? as_data_url("image/png", encode_png(shape, one.pixels))
                                : as_data_url("image/jpeg", encode_jpeg(shape, one.pixels, 80));
    figures += fmt::format(
        "<figure><img src=\"{0}\" alt=\"{1}\" title=\"{1}\" "
        "class=\"{2}\"><figcaption><span>is</span> {3}<br><span>taken for</span> {4} "
        "<span>{5:.0f}%<br>{6}</span></figcaption></figure>\n",
        url, html(one.file), is_small ? "small" : "", html(classes.names[one.label]),
        html(classes.names[one.answer.label]), 100 * one.answer.score,
        html(Path(one.file).filename().native()));
  }
  return fmt::format(
      "<h3>The surest mistakes, which are often wrong labels</h3><div class=gallery>{}</div>",
      figures);
}

}  // namespace

std::string verdict_on(const History& run, const Settings& given) {
  Settings asked = given;
  asked.set("init_weights", run.folder.string());
  const Settings settings = asked.over(run.settings);
  if (!settings.has("data_dir") || settings.boolean("fake_data"))
    return "<p>Its data is synthetic.</p>";
  const TrainedModel trained(asked);
  DataOptions options = InputOptions::from(settings).data;
  options.use = DataOptions::Use::inspection;
  options.known_classes = trained.classes;
  options.most_held_bytes = free_memory_bytes();
  const Data data = open_data(options);
  if (!data.validation) throw BadInput("{} has no validation part", options.place.string());
  const Dataset& images = *data.validation;
  ImageShape shape = data.is_held ? data.common_shape.value_or(trained.input()) : trained.input();
  shape.channels = trained.input().channels;

  std::vector<Index> samples(std::min(given.integer("max_images"), images.size()));
  for (Index n = 0; n < std::ssize(samples); ++n)
    samples[n] = n * images.size() / std::ssize(samples);
  Tally tally{std::vector<Index>(trained.classes.size())};
  Progress progress("classifying", std::ssize(samples));
  Index done = 0;
  trained.classify(data.validation, samples, shape, [&](Index sample, auto logits, auto pixels) {
    tally.add(images, sample, logits, pixels);
    progress.show(++done);
  });
  if (done == 0) throw BadInput("no validation image can be read");

  Index right = 0;
  for (const Index label : tally.ranking()) right += tally.count(label, label);
  return fmt::format(
      "<p>{} gets {} of {} right{}.</p><div class=pair>{}{}</div>{}",
      html(trained.path.filename().native()),
      percent(static_cast<double>(right) / static_cast<double>(done)),
      count_of(done, "validation image"),
      done < images.size() ? fmt::format(", out of the {} that there are", images.size()) : "",
      class_table(tally, trained.classes), confusion_matrix(tally, trained.classes),
      gallery(tally, trained.classes, shape));
}

}  // namespace trainerd
