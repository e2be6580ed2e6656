#include "daemon/config/model_spec.h"

#include "base/error.h"
#include "base/text.h"
#include "daemon/config/data_options.h"
#include "daemon/config/head_fitting.h"
#include "daemon/config/model_args.h"
#include "models/graph/model.h"
#include "models/import/onnx_import.h"
#include "models/io/model_file.h"
#include "models/task/task.h"

namespace trainerd::config {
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

template <class AnOp>
void require_op(const Model& model, const char* kind, const char* flag) {
  const auto is_wanted = [](const Node& node) { return std::holds_alternative<AnOp>(node.op); };
  if (std::ranges::none_of(model.nodes, is_wanted))
    throw BadInput("{} has no {}, so leave out --{}", model.name, kind, flag);
}

ModelText import_with_notices(const Path& path) {
  const ImportedOnnx imported = ImportedOnnx::read(path);
  imported.log_notices();
  return imported.text;
}

}  // namespace

Settings with_model_file(Settings given) {
  const std::string model = given.text("model");
  if (is_in_zoo(model)) {
    for (const char* flag : {"model_text", "model_origin"}) given.set(flag, "");
  }
  if (model.empty() || is_in_zoo(model)) return given;
  if (model.starts_with("hf:") ||
      is_among(Path(model).extension().native(), {".pth", ".pt", ".safetensors"}))
    throw BadInput("{} names weights and not a network, so give it as --init_weights", model);
  const Path path = canonical_value(*find_flag("train_dir"), model);
  std::error_code ignored;
  const bool is_named_like_file =
      model.find('/') != std::string::npos || is_onnx_path(path) ||
      is_among(path.extension().native(), {".pbtxt", ".txtpb", ".textproto", ".txt"});
  if (!is_named_like_file && (given.has("model_text") || !is_regular_file(path, ignored)))
    return given;
  const ModelText text = is_onnx_path(path) ? import_with_notices(path) : ModelText::read(path);
  given.set("model", text.name);
  given.set("model_text", text.network);
  given.set("model_origin", text.origin);
  return given;
}

std::string initial_weights_in(const Settings& settings) {
  if (settings.has("init_weights")) return settings.text("init_weights");
  const std::string origin = settings.text("model_origin");
  const std::string source = origin.substr(origin.find('@') + 1);
  return is_onnx_path(source) ? source : "";
}

Settings with_distinct_model_name(Settings saved) {
  if (saved.has("model_text")) saved.set("model", distinct_from_zoo(saved.text("model")));
  return saved;
}

ModelSpec model_spec_in(const Settings& settings) {
  if (!settings.has("model")) throw BadInput("--model is needed. `trainerd models` lists them");
  const std::string name = settings.text("model");
  ModelSpec spec =
      settings.has("model_text") && !is_in_zoo(name)
          ? ModelText{name, settings.text("model_text"), settings.text("model_origin")}.spec()
          : zoo_entry(name);
  if (settings.has("input_mean") || settings.has("input_std")) spec.scaling = scaling_in(settings);
  std::optional<float> rate;
  if (settings.has("dropout_rate")) rate = static_cast<float>(settings.real("dropout_rate"));
  const bool with_dropout = !settings.boolean("disable_dropout") && rate != 0.0F;
  // An export to ONNX in eval mode leaves out the dropout that the user knows the module to have.
  const bool expects_dropout = spec.has_fixed_input && rate && with_dropout;
  const auto drop_path_rate = static_cast<float>(settings.real("drop_path_rate"));
  const ModelVariant variant = variant_in(settings.text("model_args"), spec);
  const std::string freeze = only_fits_head(settings) ? "body" : settings.text("freeze");
  spec.builder = [=, build = spec.builder, loss = Task::loss_op(task_in(settings))](
                     const std::string& model_name, const ModelOptions& options) {
    ModelOptions chosen = options;
    chosen.with_dropout = with_dropout;
    chosen.dropout_rate = rate;
    chosen.drop_path_rate = drop_path_rate;
    chosen.variant = variant;
    Model model = build(model_name, chosen);
    model.nodes.back().op = loss;
    if (drop_path_rate > 0) require_op<DropPath>(model, "drop path", "drop_path_rate");
    if (expects_dropout) require_op<Dropout>(model, "dropout", "dropout_rate");
    return freeze.empty() ? model : frozen_up_to(std::move(model), freeze);
  };
  return spec;
}

}  // namespace trainerd::config
