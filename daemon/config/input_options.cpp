#include "daemon/config/input_options.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "daemon/config/data_options.h"

namespace trainerd::config {
namespace {

// As in timm, RandAugment fills with the colour that the model sees as zero.
Color mean_color_in(const Settings& s) {
  const std::vector<double> means = s.numbers("input_mean");
  Color color{};
  for (std::size_t c = 0; c < color.size(); ++c) {
    const double mean = means.empty() ? 0.5 : means[std::min(c, means.size() - 1)];
    color[c] = static_cast<std::uint8_t>(std::lround(255 * std::clamp(mean, 0.0, 1.0)));
  }
  return color;
}

AutoAugment auto_augment_in(const Settings& s) {
  using Policy = AutoAugment::Policy;
  const std::string name = s.text("auto_augment");
  if (name == "none") return {};
  if (name == "rand_augment") {
    AutoAugment options{.policy = Policy::rand_augment, .fill = mean_color_in(s)};
    if (s.has("rand_augment_magnitude")) options.magnitude = s.real("rand_augment_magnitude");
    if (s.has("rand_augment_ops")) options.ops = s.integer("rand_augment_ops");
    return options;
  }
  for (const char* flag : {"rand_augment_magnitude", "rand_augment_ops"}) {
    if (s.has(flag)) throw BadInput("--{} needs --auto_augment=rand_augment", flag);
  }
  return {.policy = name.empty() ? Policy::none : Policy::trivial_augment};
}

CropMode crop_mode_named(const std::string& name) {
  if (name == "squash") return CropMode::squash;
  if (name == "letterbox") return CropMode::letterbox;
  return name == "center_floor" ? CropMode::center_floor : CropMode::center;
}

std::optional<Interpolation> interpolation_in(const Settings& s) {
  if (!s.has("interpolation") || s.text("interpolation") == "fast") return std::nullopt;
  return s.text("interpolation") == "bicubic" ? Interpolation::bicubic : Interpolation::bilinear;
}

Augmentation augmentation_in(const Settings& s) {
  using Cropping = Augmentation::Cropping;
  const std::string crop = s.text("crop");
  return {.cropping = crop == "random_resized" ? Cropping::random_resized
                      : crop == "pad"          ? Cropping::pad
                                               : Cropping::none,
          .min_crop_area = s.real("crop_min_area"),
          .padding = s.integer("crop_padding"),
          .flip = s.boolean("flip"),
          .color_jitter = s.real("color_jitter"),
          .hue_jitter = s.real("hue_jitter"),
          .erasing = s.real("random_erasing"),
          .mixup = s.real("mixup"),
          .cutmix = s.real("cutmix"),
          .label_smoothing = s.real("label_smoothing"),
          .auto_augment = auto_augment_in(s)};
}

double aspect_ratio_of(ImageShape shape) {
  return static_cast<double>(shape.width) / static_cast<double>(shape.height);
}

Color letterbox_color_of(const PixelOptions& pixels) {
  const auto [red, green, blue] = pixels.background.value_or(std::array<std::uint8_t, 3>());
  return {red, green, blue, 0};
}

// Images in memory are squashed to an --image_size of another shape, so predict must squash too.
bool is_squashed_in_memory(const Data& data, const Settings& settings) {
  const ImageSize size = ImageSize::parse(settings.text("image_size"));
  return data.is_in_memory && data.common_shape && !size.is_square() &&
         size.height * data.common_shape->width != size.width * data.common_shape->height;
}

}  // namespace

InputOptions InputOptions::from(const Settings& s) {
  return {.data = data_options_in(s),
          .augmentation = augmentation_in(s),
          .center_crop_fraction = s.has("eval_crop_fraction") ? s.real("eval_crop_fraction") : 1,
          .crop_mode = crop_mode_named(s.text("eval_crop_mode")),
          .interpolation = interpolation_in(s),
          .balances_classes = s.text("class_weights") == "balanced",
          .max_bad_records =
              s.has("max_bad_records") ? std::optional(s.integer("max_bad_records")) : std::nullopt,
          .read_ahead_bytes = s.integer("read_ahead_mb") << 20,
          .decodes_on_gpu = s.text("decode") == "gpu",
          .seed = static_cast<std::uint64_t>(s.integer("seed")),
          .crop_name = s.text("crop"),
          .data_name = s.text("data_name"),
          .fake_data = s.boolean("fake_data"),
          .mirror = s.text("mirror"),
          .image_size = ImageSize::parse(s.text("image_size")),
          .image_channels = s.integer("image_channels"),
          .names_crop_mode = s.has("eval_crop_mode")};
}

bool InputOptions::keeps_size_of(const Data& opened) const {
  const bool needs_loader = interpolation || crop_name == "letterbox" ||
                            (names_crop_mode && crop_mode != CropMode::squash);
  return opened.is_in_memory && !needs_loader;
}

ImageShape InputOptions::resized(ImageShape shape) const {
  return image_size.is_set() ? ImageShape{shape.channels, image_size.height, image_size.width}
                             : shape;
}

Shape InputOptions::model_input(const ModelSpec& model, ImageShape loaded) const {
  if (!image_size.is_set())
    return model.input_for({1, loaded.channels, loaded.height, loaded.width});
  if (std::min(image_size.height, image_size.width) < model.smallest_side) {
    throw BadInput("{} needs an --image_size of {} or more{}", model.name, model.smallest_side,
                   image_size.is_square() ? "" : " on each side");
  }
  return {1, loaded.channels, image_size.height, image_size.width};
}

void InputOptions::warn_if_crop_drops_most(double aspect_ratio, ImageShape loaded) const {
  // If the shapes differ less than this, only an --eval_crop_fraction that was chosen drops much.
  constexpr double kSimilarShapes = 0.9;
  const double stretch = aspect_ratio / aspect_ratio_of(loaded);
  const double overlap = std::min(stretch, 1 / stretch);
  const double kept = overlap * center_crop_fraction * center_crop_fraction;
  if (keeps_whole_image(crop_mode) || overlap > kSimilarShapes || kept >= 0.5) return;
  const std::string shape =
      aspect_ratio > 1.05       ? fmt::format("{:.3g} times as wide as high", aspect_ratio)
      : aspect_ratio < 1 / 1.05 ? fmt::format("{:.3g} times as high as wide", 1 / aspect_ratio)
                                : "square";
  log_warning(
      fmt::format("the images are typically {}, so the centre crop to {}x{} keeps only {:.0f}% of "
                  "each. To keep "
                  "all, train with --crop=squash or --crop=letterbox, or with an --image_size=HxW "
                  "of their shape",
                  shape, loaded.height, loaded.width, 100 * kept));
}

void InputOptions::warn_if_crop_drops_most(const Data& opened, ImageShape loaded) const {
  const std::optional<ImageShape>& common = opened.common_shape;
  warn_if_crop_drops_most(common ? aspect_ratio_of(*common) : opened.typical_aspect_ratio, loaded);
}

LoaderOptions InputOptions::for_training(const Data& opened, ImageShape shape) const {
  LoaderOptions options = for_validation(shape);
  options.seed = seed;
  options.read_ahead_bytes = read_ahead_bytes;
  if (const CropMode own = crop_mode_named(crop_name); keeps_whole_image(own))
    options.crop_mode = own;
  // Random crops have about the input's shape, or training would stretch what validation does not.
  // Small images that keep their own shape get torchvision's range.
  const bool has_own_shape = opened.common_shape && (!image_size.is_set() || keeps_size_of(opened));
  options.augmentation.emplace(augmentation).crop_aspect =
      has_own_shape ? 1 : aspect_ratio_of(shape);
  options.class_weights = class_weights(opened);
  return options;
}

std::vector<float> InputOptions::class_weights(const Data& opened) const {
  if (!balances_classes || opened.targets) return {};
  return balanced_weights(opened.class_counts(opened.main()));
}

// Validation reads in order, so its reads are large even with little read-ahead.
LoaderOptions InputOptions::for_validation(ImageShape shape) const {
  return {.shape = shape,
          .center_crop_fraction = center_crop_fraction,
          .read_ahead_bytes = read_ahead_bytes / 4,
          .crop_mode = crop_mode,
          .interpolation = interpolation,
          .letterbox_color = letterbox_color_of(data.pixels)};
}

Index InputOptions::bad_record_limit(const Data& opened) const {
  const auto size = [](const SharedDataset& split) { return split ? split->size() : 0; };
  const Index records = size(opened.training) + size(opened.validation);
  return max_bad_records.value_or(std::max<Index>(10, records / 1000));
}

bool crop_keeps_whole_image(const Settings& settings) {
  return keeps_whole_image(crop_mode_named(settings.text("crop")));
}

Settings with_implied_cropping(const Settings& given) {
  Settings implied;
  if (crop_keeps_whole_image(given)) implied.set("eval_crop_mode", given.text("crop"));
  if (implied.has("eval_crop_mode") || given.text("eval_crop_mode") == "letterbox")
    implied.set("eval_crop_fraction", "1");
  return given.over(implied);
}

Settings choices_for(const Data& data, const Settings& settings, const ModelSpec& model) {
  Settings choices;
  const std::optional<ImageShape>& common = data.common_shape;
  // Small grey images are digits, letters or clothes, which are centred and must not be mirrored.
  const bool is_plain = data.is_in_memory || (common && common->channels == 1);
  choices.set("crop", is_plain ? "none" : common ? "pad" : "random_resized");
  choices.set("flip", is_plain ? "false" : "true");
  // A crop may lose the object that a tag is for, and a crop or a flip may change a measurement.
  const TaskKind task = data.classes.task.kind;
  if (task != TaskKind::classification && !settings.has("crop")) {
    choices.set("crop", "squash");
    choices.set("eval_crop_mode", "squash");
  }
  if (task == TaskKind::regression) choices.set("flip", "false");
  if (is_squashed_in_memory(data, settings)) choices.set("eval_crop_mode", "squash");
  if (crop_keeps_whole_image(settings)) choices.set("eval_crop_mode", settings.text("crop"));
  const bool zooms_in = settings.over(choices).text("crop") == "random_resized" && !common &&
                        !keeps_whole_image(crop_mode_named(settings.text("eval_crop_mode")));
  choices.set("eval_crop_fraction", zooms_in ? "0.875" : "1");
  if (model.has_fixed_input) {
    choices.set("image_channels", std::to_string(model.input.c));
    return choices;
  }
  if (data.is_in_memory) return choices;
  choices.set_number("image_channels", common ? static_cast<double>(common->channels) : 3);
  if (!common || common->height == common->width) {
    const Index side = model.side_for(common ? common->height : model.input.h);
    choices.set("image_size", std::to_string(side));
  }
  return choices;
}

ImageShape InputOptions::loaded_shape(const Data& opened, const ModelSpec& model) const {
  ImageShape shape = opened.common_shape.value_or(ImageShape());
  if (image_channels > 0) shape.channels = image_channels;
  if (keeps_size_of(opened)) return shape;
  const Shape input = model_input(model, shape);
  return {shape.channels, input.h, input.w};
}

}  // namespace trainerd::config
