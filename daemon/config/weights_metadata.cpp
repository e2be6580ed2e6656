#include "daemon/config/weights_metadata.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "daemon/config/input_options.h"
#include "daemon/config/model_args.h"
#include "daemon/config/model_spec.h"
#include "daemon/config/resume.h"

namespace trainerd::config {
namespace {

constexpr auto kRecordedFlags = {
    "model",        "model_text",      "eval_crop_fraction", "input_mean",    "input_std",
    "dropout_rate", "disable_dropout", "model_args",         "interpolation", "eval_crop_mode",
    "crop",         "background",      "pixel_range"};

constexpr std::array kTaskLists{std::pair("target_means", &TaskInfo::means),
                                std::pair("target_deviations", &TaskInfo::deviations),
                                std::pair("thresholds", &TaskInfo::thresholds)};

TaskInfo task_info_in(const Metadata& metadata, Index outputs) {
  TaskInfo task{task_named(metadata.at("task"))};
  for (const auto& [key, member] : kTaskLists) {
    const bool is_needed = task.kind == TaskKind::regression && member != &TaskInfo::thresholds;
    if (!metadata.contains(key) && !is_needed) continue;
    const auto items = json_list_in(metadata.contains(key) ? metadata.at(key) : "");
    for (const std::string& item : items.value_or(std::vector<std::string>())) {
      if (const auto number = parse_number<double>(item)) (task.*member).push_back(*number);
    }
    if (std::ssize(task.*member) != outputs)
      throw BadInput("the metadata of the weights must have a number for each output in '{}'", key);
  }
  return task;
}

// Parses a text like "[3,224,224]".
std::optional<Shape> shape_in(const std::string& text) {
  Shape shape{1, 0, 0, 0};
  char end = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the sizes are checked below.
  std::sscanf(text.c_str(), "[%9ld,%9ld,%9ld%c", &shape.c, &shape.h, &shape.w, &end);
  const auto [smallest, largest] = std::minmax({shape.c, shape.h, shape.w});
  if (end != ']' || smallest < 1 || largest > 1 << 16 || shape.c > 4) return std::nullopt;
  return shape;
}

// Early checkpoints do not record their input shape, but the fingerprint of IDX data contains it.
Shape infer_input(const Settings& settings, const std::string& fingerprint) {
  const ModelSpec spec = model_spec_in(settings);
  Shape input = spec.input;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): it need not match.
  std::sscanf(fingerprint.c_str(), "%*d images of %ldx%ldx%ld", &input.h, &input.w, &input.c);
  if (settings.has("image_channels")) input.c = settings.integer("image_channels");
  const ImageSize size = ImageSize::parse(settings.text("image_size"));
  if (size.is_set()) return {1, input.c, size.height, size.width};
  return {1, input.c, std::max(input.h, spec.smallest_side), std::max(input.w, spec.smallest_side)};
}

}  // namespace

WeightsRequest WeightsRequest::from(const Settings& given) {
  return {initial_weights_in(given), given.text("checkpoint"),
          given.text("model"),       given.text("load_missing_parameter_strategy"),
          given.text("weights_key"), given};
}

WeightsMetadata WeightsMetadata::from(const Metadata& metadata) {
  WeightsMetadata weights{{}, classes_in(metadata), std::nullopt, metadata.contains("pretrained")};
  for (const char* flag : kRecordedFlags) {
    if (metadata.contains(flag)) weights.settings.set(flag, metadata.at(flag));
  }
  if (!weights.classes.task.is_classification())
    weights.settings.set("task", name_of(weights.classes.task.kind));
  weights.settings = with_distinct_model_name(weights.settings);
  if (metadata.contains("input_shape")) weights.input = shape_in(metadata.at("input_shape"));
  return weights;
}

WeightsMetadata WeightsMetadata::from_checkpoint(const Metadata& metadata) {
  const Settings saved = saved_settings(metadata.at("settings"));
  WeightsMetadata weights = from(WeightsMetadata{saved, classes_in(metadata)}.to_metadata());
  weights.input = from(metadata).input.value_or(infer_input(saved, metadata.at("data")));
  return weights;
}

Metadata WeightsMetadata::to_metadata() const {
  Metadata metadata = classes.size() > 0 ? metadata_of(classes) : Metadata();
  for (const char* flag : kRecordedFlags) {
    if (settings.has(flag) && settings.text(flag) != "false") metadata[flag] = settings.text(flag);
  }
  if (settings.real("eval_crop_fraction") == 1) metadata.erase("eval_crop_fraction");
  // The other crops are augmentations, which say nothing about how to use the weights.
  if (!crop_keeps_whole_image(settings)) metadata.erase("crop");
  if (input) metadata["input_shape"] = shape_text(*input);
  if (is_pretrained) metadata["pretrained"] = "imagenet";
  return metadata;
}

std::string WeightsMetadata::model() const { return settings.text("model"); }
void WeightsMetadata::set_model(std::string_view name) { settings.set("model", name); }

void WeightsMetadata::add_model_args(const std::string& args) {
  settings.set("model_args", merge_model_args(settings.text("model_args"), args));
}

Settings WeightsMetadata::assume_pretrained(const Settings& preprocessing, const Settings& given) {
  is_pretrained = true;
  if (is_in_zoo(model() + "_v1.5")) set_model(model() + "_v1.5");
  Settings assumed = preprocessing.only([&](const Flag& flag) { return !settings.has(flag.name); });
  settings = settings.over(assumed);
  const ImageSize size = image_size();
  input = {1, settings.has("image_channels") ? settings.integer("image_channels") : 3, size.height,
           size.width};
  const Settings overriding = with_implied_cropping(given);
  return assumed.only([&](const Flag& flag) { return !overriding.has(flag.name); });
}

// A config names ImageNet's classes in words, where the data has ids like n01440764.
ClassMap WeightsMetadata::classes_to_match() const {
  const bool is_imagenet =
      classes.size() == kImageNetClasses && classes.names[0].starts_with("tench");
  return is_imagenet ? ClassMap() : classes;
}

Settings WeightsMetadata::settings_with_input() const {
  if (!input) return settings;
  Settings flags = Settings::decode("eval_crop_fraction=1");
  if (input->c == 1 || input->c == 3) flags.set("image_channels", std::to_string(input->c));
  flags.set("image_size", ImageSize{input->h, input->w}.text());
  return settings.over(flags);
}

Settings WeightsMetadata::as_defaults_for(const Settings& given) const {
  const auto carries_over = [&](const Flag& flag) {
    return is_among(flag.name, {"model", "model_text", "input_mean", "input_std", "interpolation",
                                "crop", "background", "pixel_range"}) ||
           ((is_pretrained || !given.has("model")) &&
            is_among(flag.name, {"image_size", "image_channels"}));
  };
  Settings merged = with_implied_cropping(given).over(settings_with_input().only(carries_over));
  if (is_pretrained) merged.set("model", settings.text("model"));
  if (is_in_zoo(merged.text("model"))) merged.set("model_text", "");
  if (merged.text("model") == model())
    merged.set("model_args",
               merge_model_args(given.text("model_args"), settings.text("model_args")));
  return merged;
}

// Weights that name no filter leave the crop to the data, as training from scratch does.
Settings WeightsMetadata::pretrained_cropping() const {
  return settings_with_input().only([&](const Flag& flag) {
    return settings.has("interpolation") &&
           is_among(flag.name, {"eval_crop_fraction", "eval_crop_mode"});
  });
}

std::string describe_network(const Settings& settings) {
  std::string text;
  for (const char* flag : {"model", "model_text", "model_args", "dropout_rate", "disable_dropout"})
    text += settings.text(flag) + "\n";
  return text;
}

Metadata metadata_of(const ClassMap& classes) {
  Metadata metadata{{"class_names", json_strings(classes.names)}};
  if (classes.first_number) metadata.emplace("first_label", std::to_string(*classes.first_number));
  if (!classes.task.is_classification()) metadata.emplace("task", name_of(classes.task.kind));
  for (const auto& [key, member] : kTaskLists) {
    if (!(classes.task.*member).empty())
      metadata.emplace(key, fmt::format("[{}]", fmt::join(classes.task.*member, ",")));
  }
  return metadata;
}

ClassMap classes_in(const Metadata& metadata) {
  const auto names = metadata.find("class_names");
  if (names == metadata.end()) return {};
  const auto first = metadata.find("first_label");
  ClassMap classes{json_strings_in(names->second),
                   first == metadata.end() ? std::nullopt : parse_number<Index>(first->second)};
  if (metadata.contains("task")) classes.task = task_info_in(metadata, classes.size());
  return classes;
}

}  // namespace trainerd::config
