#include "daemon/config/model_args.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "daemon/config/flag_types.h"

namespace trainerd::config {
namespace {

using namespace flag_types;

// Each argument is checked like a flag. Its name is the one that a message about its value needs.
constexpr std::string_view kPrefix = "model_args=";
constexpr auto kArguments = std::to_array<Flag>({
    {"model_args=global_pool", Scope::result, choice("token,avg"), "", ""},
    {"model_args=norm_eps", Scope::result, real(1e-30, 1), "", ""},
    {"model_args=pos_antialias", Scope::result, kBoolean, "", ""},
    {"model_args=pos_grid", Scope::result, size_up_to(128), "", ""},
});

std::string key_of(const Flag& argument) { return argument.name + kPrefix.size(); }

std::map<std::string, std::string> parse(const std::string& args) {
  std::map<std::string, std::string> values;
  if (args.empty()) return values;
  for (const std::string& pair : split(args, ',')) {
    const std::vector<std::string> parts = split(pair, '=');
    if (parts.size() != 2)
      throw BadInput("--model_args takes key=value pairs, not '{}'", printable(pair));
    const std::string key(trim(parts[0]));
    const auto* argument = std::ranges::find(kArguments, key, key_of);
    if (argument == kArguments.end()) {
      std::vector<std::string> keys(kArguments.size());
      std::ranges::transform(kArguments, keys.begin(), key_of);
      throw BadInput("--model_args has no '{}'. Its keys are {}", printable(key), join(keys, ", "));
    }
    values[key] = canonical_value(*argument, parts[1]);
  }
  return values;
}

bool has_norms(const ModelSpec& spec) {
  return std::ranges::any_of(spec.build({spec.input, 1}).nodes, [](const Node& node) {
    return std::holds_alternative<BatchNorm>(node.op) || std::holds_alternative<LayerNorm>(node.op);
  });
}

}  // namespace

ModelVariant variant_in(const std::string& args, const ModelSpec& spec) {
  ModelVariant variant;
  for (const auto& [key, value] : parse(args)) {
    if (!is_in_zoo(spec.name))
      throw BadInput("--model_args is for the zoo's models, but {} is from a file", spec.name);
    if (key == "norm_eps" ? !has_norms(spec) : spec.family != Family::transformer)
      throw BadInput("{} has no use for {} in --model_args", spec.name, key);
    if (key == "global_pool") variant.averages_tokens = value == "avg";
    if (key == "norm_eps") variant.norm_epsilon = parse_number<float>(value);
    if (key == "pos_antialias") variant.antialias_positions = value == "true";
    if (key == "pos_grid") {
      const ImageSize grid = ImageSize::parse(value);
      variant.position_grid = {grid.height, grid.width};
    }
  }
  return variant;
}

std::string merge_model_args(const std::string& upper, const std::string& lower) {
  std::map<std::string, std::string> values = parse(upper);
  values.merge(parse(lower));
  std::vector<std::string> pairs;
  pairs.reserve(values.size());
  for (const auto& [key, value] : values) pairs.push_back(fmt::format("{}={}", key, value));
  return join(pairs, ",");
}

}  // namespace trainerd::config
