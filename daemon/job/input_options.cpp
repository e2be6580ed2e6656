#include "daemon/job/input_options.h"

#include "base/host.h"
#include "daemon/launch/signals.h"

namespace trainerd {
namespace {

Augmentation augmentation_in(const Settings& s) {
  using Cropping = Augmentation::Cropping;
  const std::string crop = s.text("crop");
  return {.cropping = crop == "random_resized" ? Cropping::random_resized
                      : crop == "pad"          ? Cropping::pad
                                               : Cropping::none,
          .least_crop_area = s.real("crop_min_area"),
          .padding = s.integer("crop_padding"),
          .flip = s.boolean("flip"),
          .colour_jitter = s.real("color_jitter"),
          .hue_jitter = s.real("hue_jitter"),
          .erasing = s.real("random_erasing"),
          .mixup = s.real("mixup"),
          .cutmix = s.real("cutmix"),
          .label_smoothing = s.real("label_smoothing")};
}

DataOptions data_options_in(const Settings& s) {
  DataOptions data{
      .place = s.text("data_dir"),
      .use = s.boolean("eval") ? DataOptions::Use::validation : DataOptions::Use::training,
      .classes = s.integer("num_classes"),
      .validation_fraction = s.real("validation_fraction"),
      .index_folder = cache_folder(),
      .storage = {s.real("read_timeout_secs"), stop_was_requested}};
  if (s.has("cache_dir")) {
    data.cache = {s.text("cache_dir"), static_cast<Index>(s.real("cache_size_gb") * 0x1p30)};
  }
  return data;
}

}  // namespace

InputOptions InputOptions::from(const Settings& s) {
  return {.data = data_options_in(s),
          .augmentation = augmentation_in(s),
          .centre_share = s.has("eval_crop_fraction") ? s.real("eval_crop_fraction") : 1,
          .balances_classes = s.text("class_weights") == "balanced",
          .most_bad_records =
              s.has("max_bad_records") ? std::optional(s.integer("max_bad_records")) : std::nullopt,
          .read_ahead_bytes = s.integer("read_ahead_mb") << 20,
          .decodes_on_gpu = s.text("decode") == "gpu",
          .seed = static_cast<std::uint64_t>(s.integer("seed"))};
}

LoaderOptions InputOptions::for_training(const Data& opened, ImageShape shape) const {
  LoaderOptions options{shape, centre_share, augmentation, {}, seed, read_ahead_bytes};
  if (balances_classes) {
    options.class_weights = balanced_weights(class_counts(opened.main(), opened.classes.size()));
  }
  return options;
}

// Its reads are sequential, so a short horizon makes them large.
LoaderOptions InputOptions::for_validation(ImageShape shape) const {
  return {.shape = shape, .centre_share = centre_share, .read_ahead_bytes = read_ahead_bytes / 4};
}

Index InputOptions::bad_record_limit(const Data& opened) const {
  const auto size = [](const SharedDataset& split) { return split ? split->size() : 0; };
  const Index records = size(opened.training) + size(opened.validation);
  return most_bad_records.value_or(std::max<Index>(10, records / 1000));
}

Settings choices_for(const Data& data, const Settings& settings, Index natural_side,
                     Index smallest_side) {
  Settings choices;
  const std::optional<ImageShape>& common = data.common_shape;
  // Small grey images are digits, letters or clothes, which are centred and do not mirror.
  const bool is_plain = data.is_held || (common && common->channels == 1);
  choices.set("crop", is_plain ? "none" : common ? "pad" : "random_resized");
  choices.set("flip", is_plain ? "false" : "true");
  const bool zooms_in = settings.over(choices).text("crop") == "random_resized" && !common;
  choices.set("eval_crop_fraction", zooms_in ? "0.875" : "1");
  if (data.is_held) return choices;
  choices.set_number("image_channels", common ? static_cast<double>(common->channels) : 3);
  if (!common || common->height == common->width) {
    const Index side = std::max(common ? common->height : natural_side, smallest_side);
    choices.set("image_size", std::to_string(side));
  }
  return choices;
}

ImageShape loaded_shape(const Data& data, const Settings& settings, Index smallest_side) {
  ImageShape shape = data.common_shape.value_or(ImageShape());
  if (settings.has("image_channels")) shape.channels = settings.integer("image_channels");
  if (data.is_held) return shape;
  for (Index* side : {&shape.height, &shape.width}) {
    *side = settings.has("image_size") ? settings.integer("image_size")
                                       : std::max(*side, smallest_side);
  }
  return shape;
}

}  // namespace trainerd
