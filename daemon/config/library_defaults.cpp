#include "daemon/config/library_defaults.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "models/zoo/zoo.h"

namespace trainerd::config {
namespace {

constexpr const char* kImageNetScaling = "input_mean=0.485,0.456,0.406 input_std=0.229,0.224,0.225";
constexpr const char* kCentredScaling = "input_mean=0.5 input_std=0.5";

// torchvision resizes the shorter side, and then crops the centre.
struct Preset {
  std::string_view model;
  Index resized;
  Index cropped;
  const char* interpolation;
};

constexpr Preset kUsualPreset{"", 256, 224, "bilinear"};
constexpr auto kTorchvisionPresets = std::to_array<Preset>({
    {"convnext_tiny", 236, 224, "bilinear"},
    {"convnext_small", 230, 224, "bilinear"},
    {"convnext_base", 232, 224, "bilinear"},
    {"convnext_large", 232, 224, "bilinear"},
    {"efficientnet_b0", 256, 224, "bicubic"},
    {"efficientnet_b1", 255, 240, "bilinear"},
    {"efficientnet_b2", 288, 288, "bicubic"},
    {"efficientnet_b3", 320, 300, "bicubic"},
    {"efficientnet_b4", 384, 380, "bicubic"},
    {"efficientnetv2_s", 384, 384, "bilinear"},
    {"mobilenetv3_large_100", 232, 224, "bilinear"},
    {"vit_large_patch16_224", 242, 224, "bilinear"},
});

std::string torchvision_flags(const std::string& model) {
  const auto* found = std::ranges::find(kTorchvisionPresets, model, &Preset::model);
  const Preset& preset = found == kTorchvisionPresets.end() ? kUsualPreset : *found;
  return fmt::format("image_size={} eval_crop_fraction={} interpolation={}", preset.cropped,
                     static_cast<double>(preset.cropped) / static_cast<double>(preset.resized),
                     preset.interpolation);
}

// The older families have the same names in timm and in torchvision, and get torchvision's flags.
std::string timm_flags(const std::string& model) {
  if (model.starts_with("inception")) return kCentredScaling;
  if (model.ends_with("dinov2")) return "eval_crop_fraction=1 interpolation=bicubic";
  const std::string transformer = "eval_crop_fraction=0.9 interpolation=bicubic";
  if (model.starts_with("vit_")) return fmt::format("{} {}", transformer, kCentredScaling);
  if (model.starts_with("deit")) return std::string(transformer);
  const bool is_only_timms = model.starts_with("convnext") || model.starts_with("efficientnet") ||
                             model.starts_with("mobilenetv3") || model.starts_with("seresne");
  return is_only_timms ? "interpolation=bicubic" : "";
}

std::string library_flags(const std::string& model, Naming naming) {
  switch (naming) {
    case Naming::unchanged:
      return timm_flags(model);
    case Naming::torchvision_vit:
    case Naming::torchvision_convnext:
    case Naming::torchvision_efficientnet:
    case Naming::torchvision_efficientnet_v2:
    case Naming::torchvision_mobilenet_v3:
      return torchvision_flags(model);
    case Naming::transformers_vit:
      return fmt::format("eval_crop_fraction=1 eval_crop_mode=squash interpolation=bilinear {}",
                         kCentredScaling);
    case Naming::transformers_dinov2:
    case Naming::transformers_resnet:
    case Naming::transformers_convnext:
      return "image_size=224 eval_crop_mode=center_floor interpolation=bicubic";
    case Naming::meta_dinov2:
      return "image_size=224 interpolation=bicubic";
  }
  return "";
}

}  // namespace

std::string model_args_for(const TranslatedFile& weights) {
  switch (weights.naming) {
    case Naming::unchanged:
      return weights.file->find("fc_norm.weight") != nullptr ? "global_pool=avg" : "";
    case Naming::torchvision_efficientnet_v2:
    case Naming::torchvision_mobilenet_v3:
      return "norm_eps=0.001";
    case Naming::transformers_vit:
      return "norm_eps=1e-12";
    case Naming::transformers_dinov2:
    case Naming::meta_dinov2:
      return weights.file->find("reg_token") == nullptr ? "pos_antialias=false" : "";
    case Naming::torchvision_vit:
    case Naming::torchvision_convnext:
    case Naming::torchvision_efficientnet:
    case Naming::transformers_resnet:
    case Naming::transformers_convnext:
      break;
  }
  return "";
}

Settings usual_preprocessing(const std::string& model, Naming naming) {
  const Settings common = Settings::decode(fmt::format("image_size={} eval_crop_fraction=0.875 {}",
                                                       zoo_entry(model).input.h, kImageNetScaling));
  const std::string own = library_flags(model, naming);
  return own.empty() ? common : Settings::decode(own).over(common);
}

}  // namespace trainerd::config
