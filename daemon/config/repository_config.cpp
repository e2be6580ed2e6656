#include "daemon/config/repository_config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "base/error.h"
#include "base/json_depth.h"
#include "base/log.h"
#include "base/text.h"
#include "models/zoo/zoo.h"

namespace trainerd::config {
namespace {

using Json = nlohmann::json;
using Numbers = std::vector<Index>;
using Reals = std::vector<double>;

constexpr Index kMaxDepth = 32;
constexpr std::size_t kMaxExcerptBytes = 200;

// The functions in this namespace throw only a reason, and their caller names the repository.
Json read_json(const Path& path) {
  const std::string name = path.filename();
  const std::string text = as_utf8(plain_text(read_text(path, kMaxConfigBytes)).value_or(""));
  if (json_depth(text) > kMaxDepth)
    throw BadInput("its {} is nested more than {} deep", name, kMaxDepth);
  try {
    Json json = Json::parse(text);
    if (!json.is_object()) throw BadInput("its {} is not a JSON object", name);
    return json;
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();  // It starts with the exception's id.
    throw BadInput("its {} is not valid JSON: {}", name,
                   printable(reason.substr(reason.find(' ') + 1, kMaxExcerptBytes)));
  }
}

std::string excerpt(const Json& value) {
  return value.dump(-1, ' ', true).substr(0, kMaxExcerptBytes);
}

bool has_key(const Path& folder, const char* key) try {
  return read_json(folder / kModelConfig).contains(key);
} catch (const Error&) {
  return false;
}

// Both libraries write null for a setting that they leave at its default.
Json field(const Json& object, const char* key, const Json& otherwise) {
  return object.contains(key) && !object.at(key).is_null() ? object.at(key) : otherwise;
}

void require_type(bool has_type, const char* key, const Json& value) {
  if (!has_type) throw BadInput("its config has the wrong type for {}: {}", key, excerpt(value));
}

Json object_field(const Json& object, const char* key) {
  Json value = field(object, key, Json::object());
  require_type(value.is_object(), key, value);
  return value;
}

std::string text_field(const Json& object, const char* key, const char* otherwise = "") {
  const Json value = field(object, key, otherwise);
  require_type(value.is_string(), key, value);
  return value.get<std::string>();
}

bool boolean_field(const Json& object, const char* key, bool otherwise) {
  const Json value = field(object, key, otherwise);
  require_type(value.is_boolean(), key, value);
  return value.get<bool>();
}

double real_field(const Json& object, const char* key, double otherwise) {
  const Json value = field(object, key, otherwise);
  require_type(value.is_number(), key, value);
  return value.get<double>();
}

Index as_integer(const char* key, double value) {
  require_type(std::abs(value) < 1e9 && value == std::floor(value), key, value);
  return static_cast<Index>(value);
}

Index integer_field(const Json& object, const char* key, Index otherwise) {
  return as_integer(key, real_field(object, key, static_cast<double>(otherwise)));
}

// A single number counts as a list of one.
Reals reals_field(const Json& object, const char* key, const Json& otherwise = Json::array()) {
  constexpr std::size_t kMaxLength = 16;
  const Json list = field(object, key, otherwise);
  require_type(list.is_number() || (list.is_array() && list.size() <= kMaxLength), key, list);
  Reals reals;
  for (const Json& value : list) {
    require_type(value.is_number(), key, list);
    reals.push_back(value.get<double>());
  }
  return reals;
}

Numbers integers_field(const Json& object, const char* key, const Numbers& otherwise = {}) {
  Numbers numbers;
  for (const double value : reals_field(object, key, otherwise))
    numbers.push_back(as_integer(key, value));
  return numbers;
}

// A list that is not empty gives the side of a square as one number, or as a height and a width.
Index square_side(const char* key, const Numbers& sides) {
  if (sides.size() <= 2 && sides.front() == sides.back() && sides.front() > 0) return sides.front();
  throw BadInput("its config has the {} {}, which is not a square", key, join(sides, "x"));
}

// timm gives a size in the same way, but its networks need not take a square.
std::string timm_size(const char* key, const Numbers& sides) {
  require_type(sides.size() <= 2 && std::ranges::min(sides) > 0, key, sides);
  return ImageSize{sides.front(), sides.back()}.text();
}

// This refuses a setting that would make the network compute something else than the zoo's.
void require(const Json& config, const char* key, const Json& supported) {
  const Json value = field(config, key, supported);
  if (value == supported) return;
  throw BadInput("its config has {}={}, and the zoo's network has {}", key, excerpt(value),
                 excerpt(supported));
}

[[noreturn]] void refuse_architecture(const std::string& description) {
  throw BadInput(
      "its architecture is {}, which is not in the zoo. `trainerd models` lists those that are. "
      "For another network, export it to ONNX and give that file as --model",
      printable(description));
}

void set_numbers(Settings& settings, const char* flag, const Reals& numbers) {
  std::vector<std::string> texts;
  texts.reserve(numbers.size());
  for (const double number : numbers) texts.push_back(Json(number).dump());
  settings.set(flag, join(texts, ","));
}

void set_interpolation(Settings& settings, const std::string& name) {
  const bool is_known = is_among(name, {"bilinear", "bicubic"});
  if (!is_known)
    log_warning(fmt::format("the config asks for {} resizing. Using bicubic", printable(name)));
  settings.set("interpolation", is_known ? name : "bicubic");
}

// Names come as a list, or as a table from each index. transformers invents names like LABEL_0.
ClassMap classes_in_field(const Json& config, const char* key) {
  const Json names = field(config, key, Json::array());
  require_type(names.is_structured(), key, names);
  ClassMap classes;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names.is_object() && !names.contains(std::to_string(i))) {
      log_warning(fmt::format("{} has no name for class {}, so the classes are numbered", key, i));
      return {};
    }
    const Json& name = names.is_object() ? names.at(std::to_string(i)) : names.at(i);
    classes.names.push_back(name.is_string() ? name.get<std::string>() : name.dump());
  }
  return classes.size() > 0 && classes.names[0] == "LABEL_0" ? ClassMap() : classes;
}

// The next functions read the config of timm.

// Returns --model_args for timm's own model_args and its choice of pooling.
std::string timm_model_args(const Json& config, const std::string& model) {
  const Json args = object_field(config, "model_args");
  for (const auto& [key, value] : args.items()) {
    const bool changes_only_shapes_or_training =
        is_among(key, {"num_classes", "img_size", "in_chans", "dynamic_img_size", "global_pool",
                       "drop_rate", "drop_path_rate"});
    if (!changes_only_shapes_or_training) {
      throw BadInput("its config builds {} with {}={}, which the zoo cannot", model, printable(key),
                     excerpt(value));
    }
  }
  std::string pool = text_field(config, "global_pool");
  if (args.contains("global_pool")) pool = text_field(args, "global_pool");
  const bool has_tokens = model.starts_with("vit_") || model.starts_with("deit");
  if (pool.empty() || pool == (has_tokens ? "token" : "avg")) return "";
  if (pool == "avg") return "global_pool=avg";
  throw BadInput("its config has global_pool={}, which the zoo's {} lacks", printable(pool), model);
}

std::string timm_model(const Json& config, const std::string& given_model) {
  std::string architecture = text_field(config, "architecture");
  if (architecture == "inception_v4") architecture = "inception4";
  if (given_model.empty()) {
    if (architecture.empty()) throw BadInput("its config names no architecture. Give --model");
    if (!is_in_zoo(architecture)) refuse_architecture(architecture);
    return architecture;
  }
  if (architecture.empty() || is_among(given_model, {architecture, architecture + "_v1.5"}))
    return given_model;
  if (architecture.starts_with("tf_") != given_model.starts_with("tf_")) {
    throw BadInput("its weights are for {}, and {} pads its convolutions differently",
                   printable(architecture), given_model);
  }
  log_warning(fmt::format("the weights are for {}, and only their shapes are checked against {}",
                          printable(architecture), given_model));
  return given_model;
}

// Early configs have the fields of pretrained_cfg at the top.
Json pretrained_cfg_in(const Json& config) {
  return config.contains("pretrained_cfg") ? object_field(config, "pretrained_cfg") : config;
}

Settings timm_preprocessing(const Json& config) {
  const Json input = pretrained_cfg_in(config);
  Settings settings;
  set_numbers(settings, "input_mean", reals_field(input, "mean"));
  set_numbers(settings, "input_std", reals_field(input, "std"));
  set_interpolation(settings, text_field(input, "interpolation", "bicubic"));
  settings.set_number("eval_crop_fraction", real_field(input, "crop_pct", 0.875));
  const std::string crop_mode = text_field(input, "crop_mode", "center");
  if (crop_mode == "squash") settings.set("eval_crop_mode", crop_mode);
  if (!is_among(crop_mode, {"center", "squash"})) {
    log_warning(
        fmt::format("the config has crop_mode={}. Using a centre crop", printable(crop_mode)));
  }
  if (const Numbers size = integers_field(input, "input_size"); !size.empty()) {
    require_type(size.size() == 3, "input_size", size);
    settings.set("image_channels", std::to_string(size[0]));
    settings.set("image_size", timm_size("input_size", {size[1], size[2]}));
  }
  // timm does not update pretrained_cfg for a network that was built for another input.
  const Json args = object_field(config, "model_args");
  if (const Numbers size = integers_field(args, "img_size"); !size.empty())
    settings.set("image_size", timm_size("img_size", size));
  if (const Index channels = integer_field(args, "in_chans", 0); channels > 0)
    settings.set("image_channels", std::to_string(channels));
  return settings;
}

ClassMap timm_classes(const Json& config) {
  if (config.contains("label_names")) return classes_in_field(config, "label_names");
  return classes_in_field(pretrained_cfg_in(config),
                          config.contains("labels") ? "labels" : "label_names");
}

// The next functions read the configs of transformers, where a missing field has the default of the
// class that reads it.

std::string transformers_vit(const Json& config, const std::string& type) {
  struct Size {
    const char* name;
    Index width, depth, heads;
  };
  constexpr auto kSizes = std::to_array<Size>({{"tiny", 192, 12, 3},
                                               {"small", 384, 12, 6},
                                               {"base", 768, 12, 12},
                                               {"large", 1024, 24, 16}});
  const bool is_dinov2 = type != "vit";
  const Index width = integer_field(config, "hidden_size", 768);
  const Index depth = integer_field(config, "num_hidden_layers", 12);
  const Index heads = integer_field(config, "num_attention_heads", 12);
  const Index patch = integer_field(config, "patch_size", type == "dinov2" ? 14 : 16);
  const bool has_registers = type == "dinov2_with_registers";
  for (const Size& size : kSizes) {
    const std::string name = fmt::format("vit_{}_patch{}_{}", size.name, patch,
                                         has_registers ? "reg4_dinov2"
                                         : is_dinov2   ? "dinov2"
                                                       : "224");
    if (size.width != width || size.depth != depth || size.heads != heads || !is_in_zoo(name))
      continue;
    require(config, "hidden_act", "gelu");
    require(config, "qkv_bias", true);
    require(config, "use_swiglu_ffn", false);
    require(config, is_dinov2 ? "mlp_ratio" : "intermediate_size", is_dinov2 ? 4 : 4 * width);
    if (has_registers) require(config, "num_register_tokens", 4);
    return name;
  }
  refuse_architecture(fmt::format("a {} of width {} with {} layers, {} heads and patches of {}",
                                  type, width, depth, heads, patch));
}

std::string transformers_resnet(const Json& config) {
  const std::string block = text_field(config, "layer_type", "bottleneck");
  const Numbers depths = integers_field(config, "depths", {3, 4, 6, 3});
  const bool is_basic = block == "basic";
  const std::map<Numbers, const char*> names =
      is_basic
          ? std::map<Numbers, const char*>{{{2, 2, 2, 2}, "resnet18"}, {{3, 4, 6, 3}, "resnet34"}}
          : std::map<Numbers, const char*>{{{3, 4, 6, 3}, "resnet50_v1.5"},
                                           {{3, 4, 23, 3}, "resnet101_v1.5"},
                                           {{3, 8, 36, 3}, "resnet152_v1.5"}};
  if (!names.contains(depths))
    refuse_architecture(fmt::format("a resnet of {} {} blocks", join(depths, "+"), block));
  require(config, "hidden_sizes",
          is_basic ? Numbers{64, 128, 256, 512} : Numbers{256, 512, 1024, 2048});
  require(config, "embedding_size", 64);
  require(config, "hidden_act", "relu");
  require(config, "downsample_in_first_stage", false);
  require(config, "downsample_in_bottleneck", false);
  return names.at(depths);
}

std::string transformers_convnext(const Json& config) {
  const Numbers depths = integers_field(config, "depths", {3, 3, 9, 3});
  const Numbers widths = integers_field(config, "hidden_sizes", {96, 192, 384, 768});
  struct Size {
    const char* name;
    Index width, depth;  // They are those of the first stage and of the third.
  };
  for (const Size& size : {Size{"convnext_tiny", 96, 9},
                           {"convnext_small", 96, 27},
                           {"convnext_base", 128, 27},
                           {"convnext_large", 192, 27}}) {
    const Index w = size.width;
    if (depths != Numbers{3, 3, size.depth, 3} || widths != Numbers{w, 2 * w, 4 * w, 8 * w})
      continue;
    require(config, "hidden_act", "gelu");
    require(config, "patch_size", 4);
    // Only the last norm takes this epsilon. Next to a variance it is as good as the zoo's 1e-6.
    if (real_field(config, "layer_norm_eps", 0.0) > 1e-6) require(config, "layer_norm_eps", 1e-6);
    return size.name;
  }
  refuse_architecture(
      fmt::format("a convnext of depths {} and widths {}", join(depths, "+"), join(widths, "+")));
}

Settings transformers_model(const Json& config) {
  const std::string type = text_field(config, "model_type");
  Settings settings;
  if (is_among(type, {"vit", "dinov2", "dinov2_with_registers"})) {
    settings.set("model", transformers_vit(config, type));
    const double epsilon = real_field(config, "layer_norm_eps", type == "vit" ? 1e-12 : 1e-6);
    if (type == "vit" || epsilon != 1e-6)
      settings.set("model_args", fmt::format("norm_eps={}", epsilon));
  } else if (type == "resnet") {
    settings.set("model", transformers_resnet(config));
  } else if (type == "convnext") {
    settings.set("model", transformers_convnext(config));
  } else {
    refuse_architecture(type);
  }
  return settings;
}

struct Side {
  Index pixels;
  bool is_shorter;  // The image keeps its aspect. Otherwise it is squashed to a square.
};

// These are the defaults of a class of image processor.
struct Processor {
  std::string_view name;
  Side size;
  bool crops;
  Index filter;
  std::array<double, 3> mean{0.5, 0.5, 0.5};
  std::array<double, 3> deviation{0.5, 0.5, 0.5};
};

constexpr std::array kClipMean{0.48145466, 0.4578275, 0.40821073};
constexpr std::array kClipDeviation{0.26862954, 0.26130258, 0.27577711};
constexpr auto kProcessors = std::to_array<Processor>({
    {"vit", {224, false}, false, 2},
    {"deit", {256, false}, true, 3},
    {"convnext", {384, true}, false, 3},
    {"bit", {224, true}, true, 3, kClipMean, kClipDeviation},
    {"clip", {224, true}, true, 3, kClipMean, kClipDeviation},
});

// A config that names no class gets the one that transformers has for its type of model.
std::string processor_name(const Json& config, const Json& processor) {
  std::string name = text_field(processor, "image_processor_type");
  if (name.empty()) name = text_field(processor, "feature_extractor_type");
  if (!name.empty())
    return lower_case(name.substr(0, std::min(name.find("ImageProc"), name.find("FeatureExt"))));
  const std::string type = text_field(config, "model_type");
  return type == "resnet" ? "convnext" : type.starts_with("dinov2") ? "bit" : type;
}

// A size is a number, whose meaning depends on the processor, or a pair, or an object.
Side side_in(const Json& processor, const char* key, Side otherwise) {
  const Json size = field(processor, key, otherwise.pixels);
  if (!size.is_object()) {
    const Numbers sides = integers_field(processor, key, {otherwise.pixels});
    require_type(!sides.empty(), key, size);
    return {square_side(key, sides), sides.size() == 1 && otherwise.is_shorter};
  }
  if (const Index edge = integer_field(size, "shortest_edge", 0); edge > 0) return {edge, true};
  return {square_side(key, {integer_field(size, "height", 0), integer_field(size, "width", 0)}),
          false};
}

void set_geometry(Settings& settings, const Json& processor, const Processor& usual) {
  constexpr Index kConvNextSquashesFrom = 384;
  if (!boolean_field(processor, "do_resize", true))
    log_warning("the config has do_resize=false, but trainerd resizes every image");
  const Side resized = side_in(processor, "size", usual.size);
  Index side = resized.pixels;
  bool squashes = !resized.is_shorter;
  double fraction = 1;
  if (usual.name == "convnext") {
    squashes = side >= kConvNextSquashesFrom;
    if (!squashes) fraction = real_field(processor, "crop_pct", 0.875);
  } else if (boolean_field(processor, "do_center_crop", usual.crops)) {
    side = side_in(processor, "crop_size", {224, false}).pixels;
    fraction = static_cast<double>(side) / static_cast<double>(resized.pixels);
  }
  settings.set("image_size", std::to_string(side));
  settings.set_number("eval_crop_fraction", fraction);
  settings.set("eval_crop_mode", squashes ? "squash" : "center_floor");
}

void set_scaling(Settings& settings, const Json& processor, const Processor& usual) {
  const bool normalizes = boolean_field(processor, "do_normalize", true);
  Reals mean = normalizes ? reals_field(processor, "image_mean", usual.mean) : Reals{0};
  Reals deviation = normalizes ? reals_field(processor, "image_std", usual.deviation) : Reals{1};
  // Our flags are for pixels that have been divided by 255.
  const bool rescales = boolean_field(processor, "do_rescale", true);
  const double factor = 255 * (rescales ? real_field(processor, "rescale_factor", 1 / 255.) : 1);
  if (factor <= 0) throw BadInput("its config has a rescale_factor that is not above 0");
  if (std::abs(factor - 1) > 1e-9) {
    for (double& number : mean) number /= factor;
    for (double& number : deviation) number /= factor;
  }
  set_numbers(settings, "input_mean", mean);
  set_numbers(settings, "input_std", deviation);
}

Settings transformers_preprocessing(const Json& config, const Json& processor) {
  Settings settings;
  settings.set("image_channels", std::to_string(integer_field(config, "num_channels", 3)));
  if (processor.empty()) return settings;
  const std::string name = processor_name(config, processor);
  const auto* usual = std::ranges::find(kProcessors, name, &Processor::name);
  if (usual == kProcessors.end()) {
    log_warning(fmt::format("passing over {}, because trainerd does not know the processor '{}'",
                            kPreprocessorConfig, printable(name)));
    return settings;
  }
  set_geometry(settings, processor, *usual);
  set_scaling(settings, processor, *usual);
  // Pillow numbers its filters so.
  constexpr std::array kFilters{"nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"};
  const Index filter = integer_field(processor, "resample", usual->filter);
  require_type(filter >= 0 && filter < std::ssize(kFilters), "resample", filter);
  set_interpolation(settings, kFilters.at(filter));
  return settings;
}

WeightsMetadata read_configs(const Path& folder, const std::string& given_model) {
  const Json config = read_json(folder / kModelConfig);
  // The user's own network needs only the preprocessing and the classes.
  const bool wants_zoo = given_model.empty() || is_in_zoo(given_model);
  if (config.contains("architecture") || !config.contains("model_type")) {
    Settings settings;
    if (wants_zoo) {
      settings.set("model", timm_model(config, given_model));
      settings.set("model_args", timm_model_args(config, settings.text("model")));
    }
    return {settings.over(timm_preprocessing(config)), timm_classes(config)};
  }
  const Settings model = wants_zoo ? transformers_model(config) : Settings();
  std::error_code ignored;
  const Json processor = exists(folder / kPreprocessorConfig, ignored)
                             ? read_json(folder / kPreprocessorConfig)
                             : Json::object();
  return {model.over(transformers_preprocessing(config, processor)),
          classes_in_field(config, "id2label")};
}

}  // namespace

bool is_from_timm(const Path& folder) { return has_key(folder, "architecture"); }

bool is_from_transformers(const Path& folder) {
  return has_key(folder, "model_type") && !is_from_timm(folder);
}

WeightsMetadata read_repository_config(const Path& folder, const std::string& source,
                                       const std::string& given_model) try {
  return read_configs(folder, given_model);
} catch (const Error& reason) {
  throw BadInput("cannot use {}: {}", source, reason.what());
}

}  // namespace trainerd::config
