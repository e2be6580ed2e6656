// Downloads pretrained models from the Hugging Face Hub into the user's cache, once each.
#pragma once

#include <functional>
#include <optional>

#include "base/file.h"

namespace trainerd::store {

// Returns the file that has the weights of a repository, if this folder has one.
std::optional<Path> weights_in_repository(const Path& folder);
bool is_named_as_in_repository(const Path& weights);

// Takes a name like "timm/resnet18.a1_in1k" or "OWNER/MODEL@REVISION", and returns the path of its
// weights. `read_config` first gets a folder with the repository's configs, so it can throw before
// any large download. Throws BadInput, or Failure if the download fails.
Path fetch_from_hub(const std::string& name, const std::function<void(const Path&)>& read_config);

}  // namespace trainerd::store
