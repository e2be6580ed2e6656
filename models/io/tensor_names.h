// The zoo names its tensors as timm does. These functions translate the state dicts of other
// libraries, and remove what wrappers add to the names. Both throw BadInput.
#pragma once

#include "models/io/tensor_file.h"

namespace trainerd::inline models {

// Removes the prefixes that all tensors share, such as DistributedDataParallel's `module.`, and
// torch.compile's `_orig_mod.` at any depth. It stops once the file has the tensor `wanted`.
std::shared_ptr<TensorFile> without_wrappers(std::shared_ptr<TensorFile> file,
                                             const std::string& wanted = "");

// The names of a file's tensors tell which library's network they are from.
enum class Naming {
  unchanged,  // This covers timm, and torchvision's networks that have the same names.
  torchvision_vit,
  torchvision_convnext,
  torchvision_efficientnet,
  torchvision_efficientnet_v2,
  torchvision_mobilenet_v3,
  transformers_vit,
  transformers_dinov2,
  transformers_resnet,
  transformers_convnext,
  meta_dinov2,
};

struct TranslatedFile {
  std::shared_ptr<TensorFile> file;
  Naming naming = Naming::unchanged;
  std::string notice{};  // It says what was left out or will be computed differently, if anything.
};

// A tensor that no rule knows keeps its name, so that loading the file refuses it by that name.
TranslatedFile in_timm_names(const std::shared_ptr<TensorFile>& file);

}  // namespace trainerd::inline models
