#include "models/zoo.h"

#include <array>

#include "base/error.h"
#include "base/text.h"
#include "models/zoo/networks.h"

namespace trainerd {
namespace {

constexpr PixelScaling kZeroToOne{1 / 255.0F, 0};
constexpr PixelScaling kMinusOneToOne{1 / 127.5F, -1};

constexpr std::array<ZooEntry, 8> kZoo{{
    {"mlp", build_mlp, "mnist", {1, 1, 28, 28}, 1, 100, kZeroToOne},
    {"lenet", build_lenet, "imagenet", {1, 3, 28, 28}, 4, 32, kMinusOneToOne},
    {"small_vgg", build_small_vgg, "mnist", {1, 1, 28, 28}, 1, 128, kMinusOneToOne},
    {"vgg16", build_vgg16, "imagenet", {1, 3, 224, 224}, 32, 64, kMinusOneToOne},
    {"resnet20", build_resnet20, "cifar10", {1, 3, 32, 32}, 1, 128, kMinusOneToOne},
    {"resnet50", build_resnet50, "imagenet", {1, 3, 224, 224}, 1, 64, kMinusOneToOne},
    {"resnet50_v1.5", build_resnet50_v1_5, "imagenet", {1, 3, 224, 224}, 1, 64, kMinusOneToOne},
    {"inception3", build_inception3, "imagenet", {1, 3, 299, 299}, 75, 32, kMinusOneToOne},
}};

}  // namespace

std::span<const ZooEntry> zoo() { return kZoo; }

std::vector<std::string> zoo_names() {
  std::vector<std::string> names;
  for (const ZooEntry& entry : zoo()) names.emplace_back(entry.name);
  return names;
}

const ZooEntry& zoo_entry(std::string_view name) {
  for (const ZooEntry& entry : zoo()) {
    if (entry.name == name) return entry;
  }
  throw BadInput("unknown model '{}'. Did you mean {}? The models are {}", name,
                 nearest(name, zoo_names()), join(zoo_names(), ", "));
}

}  // namespace trainerd
