#include "daemon/cli/trained_model.h"

#include <unistd.h>

#include "base/encoding.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/launch/machine.h"
#include "daemon/store/head_classes.h"
#include "daemon/store/predictor.h"
#include "daemon/store/train_folder.h"

namespace trainerd::cli {
namespace {

ClassMap classes_named_in(const Path& path, Index count) {
  constexpr Index kMaxBytes = 64 << 20;
  ClassMap classes;
  for (const std::string& line :
       split(as_utf8(read_typed_text(path, kMaxBytes, "--class_names")), '\n')) {
    if (!trim(line).empty()) classes.names.emplace_back(trim(line));
  }
  if (classes.size() == count) return classes;
  throw BadInput("{} has {}, but the weights are for {} classes", path.string(),
                 count_of(classes.size(), "name"), count);
}

Shape input_for(const config::InferenceConfig& config, std::optional<Shape> known) {
  const ModelSpec& spec = config.model_spec;
  const Shape usual = known.value_or(spec.input);
  const Index channels = config.input.image_channels > 0 ? config.input.image_channels : usual.c;
  return config.input.model_input(spec, {channels, usual.h, usual.w});
}

void mirror_rows(ImageShape shape, std::span<std::uint8_t> pixels) {
  const Index channels = shape.channels;
  for (auto row = pixels.begin(); row != pixels.end(); row += shape.width * channels) {
    for (Index left = 0, right = shape.width - 1; left < right; ++left, --right)
      std::swap_ranges(row + left * channels, row + (left + 1) * channels, row + right * channels);
  }
}

}  // namespace

TrainedModel::TrainedModel(const config::Settings& given, Backbone backbone) {
  store::WeightSource source(config::WeightsRequest::from(given));
  const config::WeightsMetadata& known = source.metadata();
  path = source.path();
  settings =
      known.as_defaults_for(config::with_implied_cropping(given).over(known.settings_with_input()));
  settings = settings.as_allowed_by(given);
  config = config::InferenceConfig::from(settings, path);
  if (config.input.augmentation.cropping != Augmentation::Cropping::none) {
    throw BadInput("--crop={} is random, and only for training. Give squash, letterbox or none",
                   config.input.crop_name);
  }
  const Shape shape = input_for(config, known.input);

  const Model outline = config.model_spec.build({shape, source.likely_classes()});
  has_classifier = source.has_classifier(outline);
  if (!has_classifier && backbone == Backbone::refused) {
    throw BadInput(
        "{} has no classifier, because it lacks the tensor {}. Fine-tune it first, or print its "
        "features with `trainerd predict --format=logits`, or export them to ONNX",
        path.string(), outline.head_weight().name);
  }
  if (!has_classifier) log_info("the weights have no classifier, so the outputs are features");
  const Index count = has_classifier ? source.classes_for(outline) : outline.head_weight().dims[1];
  classes = config.class_names              ? classes_named_in(*config.class_names, count)
            : known.classes.size() == count ? known.classes
                                            : ClassMap::numbered(count);
  if (known.classes.size() == count) {
    classes.task = known.classes.task;
  } else if (!known.classes.task.is_classification()) {
    throw BadInput("{} names {}, but its head has {}", path.string(),
                   count_of(known.classes.size(), "output"), count);
  }
  model = config.model_spec.build({shape, count});
  if (model.size * kFloatBytes > launch::free_memory_bytes()) {
    throw BadInput("{} needs {} of memory, which is more than is free", model.name,
                   format_bytes(model.size * kFloatBytes));
  }
  state.resize(model.size);
  source.read(model, state, has_classifier ? Head::must_match : Head::identity);
  if (config.class_names) store::warn_of_moved_names(known.classes, classes);
  if (has_classifier && !config.class_names && known.classes.size() != count)
    store::log_numbered_outputs(path, count, source.is_foreign());
}

std::vector<BadSample> TrainedModel::run(const Backend& backend, const Pass& pass,
                                         const Listener& listener) const {
  const std::vector<Index>& samples = pass.samples;
  const Index total = std::ssize(samples);
  const Index size = std::min(store::Predictor::suitable_samples(model, backend), total);
  BatchSampler sampler = [&, next = Index{0}]() mutable -> std::optional<SliceRequest> {
    if (next * size >= total) return std::nullopt;
    const Range slice = piece(next++, size, total);
    return SliceRequest{.samples = {samples.begin() + slice.begin, samples.begin() + slice.end}};
  };
  Loader loader(pass.images, std::move(sampler), config.input.for_validation(pass.loaded_shape));
  store::Predictor predictor(model, state, backend,
                             {pass.loaded_shape, size, config.model_spec.scaling, pass.output});

  std::vector<std::uint8_t> pixels(size * pass.loaded_shape.size());
  std::vector<Target> targets(size);
  std::vector<float> outputs;
  std::vector<BadSample> bad;
  for (Index first = 0; first < total; first += size) {
    const Index count = loader.load(pixels, targets, bad);
    const std::span<const float> plain = predictor.run(pixels, count);
    outputs.assign(plain.begin(), plain.end());
    if (pass.averages_flips) {
      mirror_rows(pass.loaded_shape, pixels);
      std::ranges::transform(outputs, predictor.run(pixels, count), outputs.begin(),
                             [](float a, float b) { return (a + b) / 2; });
    }
    const Index width = std::ssize(outputs) / count;
    for (Index n = 0; n < count; ++n) {
      if (targets[n].total() > 0)
        listener(samples[first + n], std::span(outputs).subspan(n * width, width));
    }
  }
  return bad;
}

void check_output(const Path& file) {
  const Path folder = file.parent_path();
  if (access(folder.c_str(), W_OK | X_OK) != 0)
    throw BadInput("cannot write in {}: {}", folder.string(), system_error_text());
  const bool is_among_checkpoints = folder.filename() == "checkpoints";
  const store::TrainFolder run(is_among_checkpoints ? folder.parent_path() : folder);
  std::error_code ignored;
  if (exists(run.metrics(), ignored) &&
      (is_among_checkpoints || file == run.weights() || file == run.best_weights())) {
    throw BadInput("{} belongs to the run in that folder. Choose another file", file.string());
  }
}

}  // namespace trainerd::cli
