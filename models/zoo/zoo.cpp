#include "models/zoo/zoo.h"

#include "base/error.h"
#include "base/text.h"
#include "models/zoo/networks.h"

namespace trainerd::inline models {
namespace {

constexpr Shape kDigit{1, 1, 28, 28};

std::vector<ModelSpec> make_zoo() {
  std::vector<ModelSpec> all{
      {"mlp", builder_of(build_mlp), "mnist", kDigit, 1, 100, PixelScaling::uniform(1 / 255.0F, 0)},
      {"trivial", builder_of(build_trivial), "imagenet", rgb(227), 1, 32},
      {"lenet", builder_of(build_lenet), "imagenet", rgb(28), 4, 32},
      {"alexnet", builder_of(build_alexnet), "imagenet", rgb(227), 67, 512},
      {"overfeat", builder_of(build_overfeat), "imagenet", rgb(231), 55, 32},
      {"small_vgg", builder_of(build_small_vgg), "mnist", kDigit, 1, 128},
      {"vgg11", builder_of(build_vgg, 11), "imagenet", rgb(224), 32, 64},
      {"vgg16", builder_of(build_vgg, 16), "imagenet", rgb(224), 32, 64},
      {"vgg19", builder_of(build_vgg, 19), "imagenet", rgb(224), 32, 64},
      {"googlenet", builder_of(build_googlenet), "imagenet", rgb(224), 1, 32},
      {"inception3", builder_of(build_inception3), "imagenet", rgb(299), 75, 32},
      {"inception4", builder_of(build_inception4), "imagenet", rgb(299), 75, 32},
      {"mobilenet", builder_of(build_mobilenet), "imagenet", rgb(224), 1, 32},
  };
  add_resnets(all);
  add_densenets(all);
  add_mobile_networks(all);
  add_convnexts(all);
  add_transformers(all);
  return all;
}

}  // namespace

std::span<const ModelSpec> zoo() {
  static const std::vector<ModelSpec> all = make_zoo();
  return all;
}

std::vector<std::string> zoo_names() {
  std::vector<std::string> names;
  for (const ModelSpec& entry : zoo()) names.push_back(entry.name);
  return names;
}

bool is_in_zoo(std::string_view name) {
  return std::ranges::count(zoo(), name, &ModelSpec::name) > 0;
}

const ModelSpec& zoo_entry(std::string_view name) {
  for (const ModelSpec& entry : zoo()) {
    if (entry.name == name) return entry;
  }
  std::string guess = close_match(name, zoo_names());
  // People add the tag of timm's weights after a dot, or leave out the patch and image sizes.
  const std::string stem = std::string(name.substr(0, name.find('.'))) + "_";
  for (const ModelSpec& entry : zoo()) {
    if (guess.empty() && (entry.name + "_").starts_with(stem)) guess = entry.name;
  }
  throw BadInput("unknown model '{}'.{} `trainerd models` lists them all", name,
                 guess.empty() ? "" : fmt::format(" Did you mean {}?", guess));
}

}  // namespace trainerd::inline models
