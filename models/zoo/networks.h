#pragma once

#include "models/builder.h"
#include "models/zoo.h"

namespace trainerd {

// Layers carry the names of torchvision's modules, where it has the model.

Model build_mlp(const std::string& name, const ModelOptions& options);
Model build_lenet(const std::string& name, const ModelOptions& options);
Model build_small_vgg(const std::string& name, const ModelOptions& options);
Model build_vgg16(const std::string& name, const ModelOptions& options);
Model build_resnet20(const std::string& name, const ModelOptions& options);
Model build_resnet50(const std::string& name, const ModelOptions& options);
Model build_resnet50_v1_5(const std::string& name, const ModelOptions& options);
Model build_inception3(const std::string& name, const ModelOptions& options);

constexpr WeightInit kUnitGain{.gain = 1};
constexpr WeightInit kReluGain{.gain = 2};
constexpr WindowShape kHalving{2, 2, 2, Padding::valid};

}  // namespace trainerd
