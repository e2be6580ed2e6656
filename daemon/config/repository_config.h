// A repository of timm or transformers has configs beside its weights. These functions read from
// them which model of the zoo the weights are for, how to prepare its input, and its classes.
#pragma once

#include "daemon/config/weights_metadata.h"

namespace trainerd::config {

constexpr const char* kModelConfig = "config.json";
constexpr const char* kPreprocessorConfig = "preprocessor_config.json";  // timm has none.
constexpr Index kMaxConfigBytes = 16 << 20;

// Both say which library wrote the folder's config.json, and are false if it has none.
bool is_from_timm(const Path& folder);
bool is_from_transformers(const Path& folder);

// Messages call the repository `source`. `given_model` is --model, which takes priority if it is
// not empty. Throws BadInput, also if the zoo lacks the network that the config describes.
WeightsMetadata read_repository_config(const Path& folder, const std::string& source,
                                       const std::string& given_model);

}  // namespace trainerd::config
