#include "daemon/config/command_config.h"

#include "base/text.h"
#include "daemon/config/data_location.h"
#include "daemon/config/data_options.h"
#include "daemon/config/model_spec.h"
#include "models/import/onnx_import.h"

namespace trainerd::config {
namespace {

Settings with(Settings settings, const char* flag, const std::string& value) {
  settings.set(flag, value);
  return settings;
}

Index integer_or(const Settings& s, const char* flag, Index otherwise) {
  return s.has(flag) ? s.integer(flag) : otherwise;
}

// Moves the first operand into --init_weights, unless that flag is given.
CommandLine with_weights(CommandLine line) {
  // A misspelt --model is refused before the weights are downloaded.
  const std::string source = line.given.has("init_weights") ? line.given.text("init_weights")
                             : line.operands.empty()        ? ""
                                                            : line.operands[0];
  if (source.starts_with("hf:") && line.given.has("model")) model_spec_in(line.given);
  if (line.given.has("init_weights")) return line;
  if (line.operands.empty() || line.operands[0].empty()) {
    throw BadInput(
        "name the weights: a train folder, a weights file, or a name like "
        "hf:timm/resnet18.a1_in1k");
  }
  return {with(line.given, "init_weights", line.operands[0]),
          {line.operands.begin() + 1, line.operands.end()}};
}

ImageOperands images_in(const CommandLine& line) {
  if (line.operands.empty()) throw BadInput("name some images or folders after the weights");
  return {line.operands, line.given.path("image_root"), line.given.text("path_column")};
}

}  // namespace

HelpConfig HelpConfig::from(const CommandLine& line) {
  return {join(line.operands, " "), line.given.boolean("names")};
}

ModelsConfig ModelsConfig::from(const CommandLine& line) {
  std::vector<Settings> models;
  for (const std::string& name : line.operands.empty() ? zoo_names() : line.operands) {
    Settings& model = models.emplace_back(with_model_file(with(line.given, "model", name)));
    if (is_onnx_path(name) && !model.has("num_classes"))
      model.set("num_classes",
                std::to_string(ImportedOnnx::read(initial_weights_in(model)).classes));
  }
  return {models, line.given.boolean("names"), line.given.boolean("tensors")};
}

InferenceConfig InferenceConfig::from(const Settings& s, const Path& weights) {
  if (!s.has("model"))
    throw BadInput("{} does not say what model it is for. Give --model", weights.string());
  return {model_spec_in(s),      InputOptions::from(s),
          s.path("class_names"), static_cast<int>(s.integer("num_intra_threads")),
          device_in(s),          precision_in(s)};
}

PredictConfig PredictConfig::from(const CommandLine& line) {
  const CommandLine rest = with_weights(line);
  const Settings& s = rest.given;
  return {s,
          images_in(rest),
          s.text("format"),
          s.integer("top"),
          s.has("top"),
          s.boolean("test_flips")};
}

EmbedConfig EmbedConfig::from(const CommandLine& line) {
  const CommandLine rest = with_weights(line);
  const Path output = absolute_path(rest.given.path("output").value_or("features.npy"));
  const std::string extension = lower_case(output.extension().native());
  if (!is_among(extension, {".npy", ".safetensors"}))
    throw BadInput("{} ends in neither .npy nor .safetensors", output.string());
  return {rest.given, images_in(rest), output, extension == ".npy",
          rest.given.boolean("test_flips")};
}

ExportConfig ExportConfig::from(const CommandLine& line) {
  const CommandLine rest = with_weights(line);
  if (rest.operands.size() != (line.given.has("output") ? 0 : 1))
    throw BadInput("name one file to write, such as model.onnx");
  const Path output =
      (rest.operands.empty() ? line.given : with({}, "output", rest.operands[0])).text("output");
  const std::string extension = lower_case(output.extension().native());
  if (!is_among(extension, {".onnx", ".safetensors"}))
    throw BadInput("{} ends in neither .onnx nor .safetensors", output.string());
  if (rest.given.boolean("features") && extension != ".onnx")
    throw BadInput("--features is for an .onnx file");
  return {rest.given, output, extension == ".onnx", rest.given.boolean("features")};
}

ReportConfig ReportConfig::from(const CommandLine& line) {
  const Settings& s = line.given;
  const Path output = absolute_path(s.path("output").value_or("report.html"));
  if (!is_among(lower_case(output.extension().native()), {".html", ".htm"}))
    throw BadInput("{} does not end in .html", output.string());
  return {s, line.operands, output, s.integer("max_images"), names_data(s) || s.has("checkpoint")};
}

Settings ReportConfig::model_of(const Path& train_dir) const {
  return with(given, "init_weights", train_dir);
}

std::optional<DataOptions> ReportConfig::data_of(const Settings& scored, const Settings& run) {
  const Settings s = scored.over_saved(without_replaced_data(run, scored));
  if (!names_data(s) || s.boolean("fake_data")) return std::nullopt;
  return InputOptions::from(s).data;
}

std::map<std::string, std::vector<std::string>> differing_flags(const std::vector<Settings>& runs) {
  Settings all;
  for (const Settings& run : runs) all = all.over(run);
  std::map<std::string, std::vector<std::string>> flags;
  for (const auto& [name, first] : all.values()) {
    std::vector<std::string> values;
    values.reserve(runs.size());
    for (const Settings& run : runs) values.push_back(run.text(name));
    const std::string usual = runs.size() > 1 ? first : Settings().text(name);
    if (std::ranges::count(values, usual) < std::ssize(values)) flags[name] = values;
  }
  return flags;
}

DoctorConfig DoctorConfig::from(const CommandLine& line) {
  const Settings& s = line.given;
  if (s.has("model")) model_spec_in(s);
  return {s, ClusterConfig::from(s), JobFlags::from(s), s.integer("max_ckpts_to_keep"),
          s.real("exchange_timeout_secs")};
}

Settings DoctorConfig::settings_for(const HostEntry& host) const {
  const Settings flags = forwarded_flags(given);
  return host.slots > 0 ? with(flags, "local_workers", std::to_string(host.slots)) : flags;
}

FetchConfig FetchConfig::from(const CommandLine& line) {
  return {join(line.operands, ""), line.given.text("data_dir"), line.given.text("mirror")};
}

DataConfig DataConfig::from(const Settings& s) {
  if (!names_data(s)) throw BadInput("this command needs --data_dir or --train_data");
  const ModelSpec spec = s.has("model") ? model_spec_in(s) : zoo_entry("resnet50");
  return {s, InputOptions::from(s), spec, integer_or(s, "batch_size", spec.batch_size),
          static_cast<int>(s.integer("num_intra_threads"))};
}

PackConfig PackConfig::from(const CommandLine& line) {
  const Settings& s = line.given;
  if (!s.has("output_dir")) throw BadInput("`trainerd data pack` needs --output_dir");
  return {DataConfig::from(s), s.text("output_dir"), s.integer("shorter_side"),
          s.integer("shard_size_mb") << 20};
}

CheckConfig CheckConfig::from(const CommandLine& line) {
  const Settings& s = line.given;
  return {DataConfig::from(s), absolute_path(s.text("sheet")), s.has("sheet"), s.boolean("json")};
}

BenchConfig BenchConfig::from(const CommandLine& line) {
  const Settings& s = line.given;
  const bool has_epochs = s.has("num_epochs");
  return {.data = DataConfig::from(s),
          .global_batch_size = s.integer("global_batch_size"),
          .warmup_steps = integer_or(s, "num_warmup_batches", has_epochs ? 0 : 10),
          .steps = integer_or(s, "num_batches", 100),
          .epochs = has_epochs ? std::optional(s.real("num_epochs")) : std::nullopt};
}

}  // namespace trainerd::config
