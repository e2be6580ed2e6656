#include "daemon/job/design.h"

#include <array>

#include "base/error.h"
#include "base/text.h"
#include "models/freezing.h"
#include "models/model_file.h"

namespace trainerd {
namespace {

PixelScaling scaling_in(const Settings& settings) {
  const std::vector<double> means = settings.numbers("input_mean");
  const std::vector<double> deviations = settings.numbers("input_std");
  const auto fits = [](const std::vector<double>& numbers) {
    return numbers.size() == 1 || numbers.size() == 3;
  };
  if (!fits(means) || !fits(deviations) || std::ranges::min(deviations) < 1e-6) {
    throw BadInput(
        "--input_mean and --input_std go together, with one number or three each, and a deviation "
        "above 0");
  }
  const auto line = [&](std::size_t channel) {
    const double deviation = deviations[channel % deviations.size()];
    return PixelScaling::Line{static_cast<float>(1 / (255 * deviation)),
                              static_cast<float>(-means[channel % means.size()] / deviation)};
  };
  return {line(0), line(1), line(2)};
}

}  // namespace

Settings with_model_file(Settings given) {
  const std::string model = given.text("model");
  if (is_in_zoo(model)) {
    for (const char* flag : {"model_text", "model_origin"}) given.set(flag, "");
  }
  if (model.empty() || is_in_zoo(model)) return given;
  const Path path = canonical_value(*find_flag("train_dir"), model);
  std::error_code ignored;
  const bool is_named_like_file =
      model.find('/') != std::string::npos ||
      is_among(path.extension().native(), {".pbtxt", ".txtpb", ".textproto", ".txt"});
  if (!is_named_like_file && (given.has("model_text") || !is_regular_file(path, ignored)))
    return given;
  const ModelText text = ModelText::read(path);
  given.set("model", text.name);
  given.set("model_text", text.network);
  given.set("model_origin", text.origin);
  return given;
}

Design design_in(const Settings& settings) {
  if (!settings.has("model")) throw BadInput("--model is needed. `trainerd models` lists them");
  const std::string name = settings.text("model");
  Design design =
      settings.has("model_text") && !is_in_zoo(name)
          ? ModelText{name, settings.text("model_text"), settings.text("model_origin")}.design()
          : zoo_entry(name);
  if (settings.has("input_mean") || settings.has("input_std"))
    design.scaling = scaling_in(settings);
  return design;
}

Model model_in(const Settings& settings, Shape input, Index classes) {
  ModelOptions options{input, classes, !settings.boolean("disable_dropout")};
  if (settings.has("dropout_rate")) {
    options.dropout_rate = static_cast<float>(settings.real("dropout_rate"));
    options.with_dropout = options.with_dropout && options.dropout_rate > 0;
  }
  Model model = design_in(settings).build(options);
  return settings.has("freeze") ? frozen_up_to(std::move(model), settings.text("freeze")) : model;
}

}  // namespace trainerd
