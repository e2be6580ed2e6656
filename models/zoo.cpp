#include "models/zoo.h"

#include "base/error.h"
#include "base/text.h"
#include "models/zoo/networks.h"

namespace trainerd {
namespace {

constexpr Shape kDigit{1, 1, 28, 28};
constexpr Shape colour(Index side) { return {1, 3, side, side}; }

template <class Build, class Variant>
auto with(Build build, Variant variant) {
  return [=](const std::string& name, const ModelOptions& options) {
    return build(name, options, variant);
  };
}

void add_resnets(std::vector<Design>& all) {
  for (const int depth : {20, 32, 44, 56, 110}) {
    for (const auto& [suffix, version] : {std::pair("", ResNet::v1), {"_v2", ResNet::v2}}) {
      all.push_back({fmt::format("resnet{}{}", depth, suffix),
                     with(build_cifar_resnet, ResNet{depth, version}), "cifar10", colour(32), 1,
                     128});
    }
  }
  for (const int depth : {18, 34, 50, 101, 152}) {
    for (const auto& [suffix, version] :
         {std::pair("", ResNet::v1), {"_v1.5", ResNet::v1_5}, {"_v2", ResNet::v2}}) {
      if (version == ResNet::v1_5 && depth < 50) continue;
      all.push_back({fmt::format("resnet{}{}", depth, suffix),
                     with(build_resnet, ResNet{depth, version}), "imagenet", colour(224), 1,
                     depth > 50 ? 32 : 64});
    }
  }
}

std::vector<Design> make_zoo() {
  std::vector<Design> all{
      {"mlp", build_mlp, "mnist", kDigit, 1, 100, PixelScaling::uniform(1 / 255.0F, 0)},
      {"trivial", build_trivial, "imagenet", colour(227), 1, 32},
      {"lenet", build_lenet, "imagenet", colour(28), 4, 32},
      {"alexnet", build_alexnet, "imagenet", colour(227), 67, 512},
      {"overfeat", build_overfeat, "imagenet", colour(231), 55, 32},
      {"small_vgg", build_small_vgg, "mnist", kDigit, 1, 128},
      {"vgg11", with(build_vgg, 11), "imagenet", colour(224), 32, 64},
      {"vgg16", with(build_vgg, 16), "imagenet", colour(224), 32, 64},
      {"vgg19", with(build_vgg, 19), "imagenet", colour(224), 32, 64},
      {"googlenet", build_googlenet, "imagenet", colour(224), 1, 32},
      {"inception3", build_inception3, "imagenet", colour(299), 75, 32},
      {"inception4", build_inception4, "imagenet", colour(299), 75, 32},
      {"mobilenet", build_mobilenet, "imagenet", colour(224), 1, 32},
  };
  add_resnets(all);
  return all;
}

}  // namespace

std::span<const Design> zoo() {
  static const std::vector<Design> all = make_zoo();
  return all;
}

std::vector<std::string> zoo_names() {
  std::vector<std::string> names;
  for (const Design& entry : zoo()) names.push_back(entry.name);
  return names;
}

bool is_in_zoo(std::string_view name) { return std::ranges::count(zoo(), name, &Design::name) > 0; }

const Design& zoo_entry(std::string_view name) {
  for (const Design& entry : zoo()) {
    if (entry.name == name) return entry;
  }
  throw BadInput("unknown model '{}'. Did you mean {}? `trainerd models` lists them all", name,
                 nearest(name, zoo_names()));
}

}  // namespace trainerd
