#include "daemon/cli/html_report/run_analysis.h"

#include <cmath>
#include <numeric>

#include "base/task_progress.h"
#include "base/text.h"
#include "daemon/config/data_location.h"
#include "daemon/config/head_fitting.h"
#include "daemon/launch/machine.h"
#include "data/discovery/splits.h"
#include "data/image/codec.h"

namespace trainerd::cli {
namespace {

std::vector<float> sketch_of(ImageShape shape, std::span<const std::uint8_t> pixels) {
  constexpr Index kSide = RunAnalysis::kSketchSide;
  std::vector<float> sums(RunAnalysis::kSketchValues);
  std::vector<float> counts(sums.size());
  for (Index y = 0, at = 0; y < shape.height; ++y) {
    for (Index x = 0; x < shape.width; ++x) {
      const Index cell = y * kSide / shape.height * kSide + x * kSide / shape.width;
      for (Index c = 0; c < shape.channels; ++c) sums[cell] += static_cast<float>(pixels[at++]);
      counts[cell] += static_cast<float>(shape.channels);
    }
  }
  const float mean =
      std::accumulate(sums.begin(), sums.end(), 0.0F) / static_cast<float>(shape.size());
  for (std::size_t i = 0; i < sums.size(); ++i)
    sums[i] = counts[i] > 0 ? sums[i] / counts[i] - mean : 0;
  // The added 1 keeps the rounding errors of a blank image from looking like a picture.
  const float length = std::sqrt(std::inner_product(sums.begin(), sums.end(), sums.begin(), 1.0F));
  for (float& value : sums) value /= length;
  return sums;
}

// A run's own cache serves if it is for these weights, and whatever it lacks is computed.
void extract_features(RunAnalysis& run, const Path& folder, const Backend& backend,
                      Index max_images, bool with_training) {
  const TrainedModel& trained = run.trained;
  const train::Backbone backbone{
      trained.model, trained.model.features(),         trained.state, backend, trained.settings,
      run.shape,     trained.config.model_spec.scaling};
  store::FeatureCache cache(backbone.cache_key(true));
  cache.load(store::TrainFolder(folder));
  const std::unique_ptr<Exchange> alone = make_single_worker_exchange();
  train::FeatureExtractor extractor(backbone, cache, *alone);
  const auto extract = [&](const SharedDataset& split, bool is_for_training) {
    std::vector<float> sketches;
    extractor.on_image = [&](Index /*sample*/, std::span<const std::uint8_t> pixels) {
      std::ranges::copy(sketch_of(run.shape, pixels), std::back_inserter(sketches));
    };
    train::SplitFeatures features =
        extractor.extract(split, train::evenly_spaced_samples(*split, max_images),
                          trained.config.input.for_validation(run.shape), is_for_training);
    return RunAnalysis::Split{std::move(features), std::move(sketches)};
  };
  if (run.scored_split) run.validation = extract(run.scored_split, false);
  if (with_training) run.training = extract(run.data.training, true);
}

std::string why_training_is_not_examined(const RunAnalysis& run, Index max_images) {
  const Model& model = run.trained.model;
  if (!run.data.training || run.data.training == run.scored_split)
    return "the data has no training split of its own";
  if (!LinearHead::ends(model)) return "the model does not end in a linear layer on features";
  const Index width = model.feature_count();
  if (HeadProblem::cost(std::min(max_images, run.data.training->size()), width, model.classes()) <=
      kMaxCostForAllFolds)
    return "";
  return fmt::format(
      "that would take long. With this many classes, it needs --max_images={} or fewer",
      static_cast<Index>(kMaxCostForAllFolds / HeadProblem::cost(1, width, model.classes())));
}

}  // namespace

Data open_for_report(DataOptions options) {
  options.use = DataOptions::Use::inspection;
  options.max_in_memory_bytes = launch::free_memory_bytes();
  return open_data(options);
}

RunAnalysis::RunAnalysis(const History& run, const config::ReportConfig& config,
                         const DataOptions& options, bool examines_training)
    : trained(config.model_of(run.folder)) {
  DataOptions with_classes = options;
  with_classes.known_classes = trained.classes;
  data = open_for_report(with_classes);
  task = Task::make({trained.classes.task, trained.classes.names, data.targets});
  is_other_data = config::ScoredData(config.given, run.settings).has_new_paths() &&
                  data.fingerprint != run.data_fingerprint;
  has_frozen_backbone = config::only_fits_head(run.settings);
  scored_split = data.validation || !is_other_data ? data.validation : data.training;
  if (!scored_split && config.must_classify)
    throw BadInput("{} has no validation part", options.path.string());
  shape = trained.config.input.keeps_size_of(data) ? data.common_shape.value_or(trained.input())
                                                   : trained.input();
  shape.channels = trained.input().channels;
  why_unexamined = why_training_is_not_examined(*this, config.max_images);
  is_out_of_fold =
      !scored_split && has_frozen_backbone && !run.fold_scores.empty() && why_unexamined.empty();

  const InferenceDevice device(trained.config);
  scored.outputs.width = task->width();
  if (LinearHead::ends(trained.model)) {
    extract_features(*this, run.folder, device.backend(), config.max_images,
                     (examines_training || is_out_of_fold) && why_unexamined.empty());
    scored = {LinearHead::read(trained.model, trained.state).apply(validation.features),
              validation.samples};
    if (is_out_of_fold) {
      scored_split = data.training;
      scored = {held_out_logits(), training.samples};
    }
  } else if (scored_split) {
    const std::vector<Index> samples =
        train::evenly_spaced_samples(*scored_split, config.max_images);
    TaskProgress progress("scoring the validation images", std::ssize(samples));
    trained.run(device.backend(), {scored_split, samples, shape, trained.model.logits()},
                [&](Index sample, std::span<const float> logits) {
                  scored.outputs.add(logits, scored_split->label(sample));
                  scored.samples.push_back(sample);
                  progress.show(scored.outputs.size());
                });
  }
  if (scored_split && scored.samples.empty()) throw BadInput("no validation image can be read");
  if (!std::ranges::all_of(scored.outputs.logits, [](float logit) { return std::isfinite(logit); }))
    throw Failure("these weights give scores that are not finite");
}

LabeledLogits RunAnalysis::held_out_logits() const {
  return fit_head({*task, training.features, assign_folds(data, training.samples, kHeadFolds)})
      .held_out;
}

std::string RunAnalysis::figure(const Picture& picture) const {
  constexpr Index kSmallSide = 64;
  std::vector<std::uint8_t> pixels(shape.size());
  Target target;
  std::vector<BadSample> ignored;
  BatchSampler one = [request =
                          std::optional(SliceRequest{.samples = {picture.sample}})]() mutable {
    return std::exchange(request, std::nullopt);
  };
  Loader(picture.split, std::move(one), trained.config.input.for_validation(shape))
      .load(pixels, {&target, 1}, ignored);
  const bool is_small = shape.width <= kSmallSide || shape.channels % 2 == 0;
  const std::string file = picture.split->name_of(picture.sample);
  return fmt::format(
      "<figure><img src=\"{0}\" alt=\"{1}\" title=\"{1}\" "
      "class=\"{2}\"><figcaption>{3}<br><span>{4}</span></figcaption></figure>\n",
      is_small ? as_data_url("image/png", encode_png(shape, pixels))
               : as_data_url("image/jpeg", encode_jpeg(shape, pixels, 80)),
      html(file), is_small ? "small" : "", picture.caption, html(Path(file).filename().native()));
}

std::string RunAnalysis::worst_images(const std::function<bool(Index row)>& is_wrong,
                                      const std::function<std::string(Index row)>& caption) const {
  constexpr std::size_t kMaxShown = 24;
  std::vector<std::pair<double, Index>> wrong;
  for (Index row = 0; row < scored.outputs.size(); ++row) {
    if (is_wrong(row))
      wrong.emplace_back(-task->loss(scored.outputs.row(row), scored.outputs.labels[row], {}), row);
  }
  if (wrong.empty()) return "<p>It makes no mistake on these images.</p>";
  std::ranges::sort(wrong);
  std::string figures;
  for (const auto& [order, row] : std::span(wrong).first(std::min(wrong.size(), kMaxShown)))
    figures += figure({scored_split, scored.samples[row], caption(row)});
  return fmt::format(
      "<h3>The largest mistakes, which are often wrong labels</h3><div class=gallery>{}</div>",
      figures);
}

std::string RunAnalysis::describe_scored() const {
  return count_of(scored.outputs.size(), is_out_of_fold    ? "held-out image"
                                         : data.validation ? "validation image"
                                                           : "image");
}

}  // namespace trainerd::cli
