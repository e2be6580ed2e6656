// This file reads the state dict in a file from torch.save, such as a .pth, .pt or .bin. Since
// PyTorch 1.6 that is a zip archive of one pickle and a member for each storage. The legacy format
// is five pickles followed by the storages.
#pragma once

#include "models/io/tensor_file.h"

namespace trainerd::inline models {

// The first bytes decide, and the name does not. Both functions throw BadInput.
bool is_torch_file(const Path& path);

// `key` is as in open_tensor_file. If the state dict is nested, the metadata has its "weights_key".
std::shared_ptr<TensorFile> open_torch_file(const Path& path, const std::string& key);

}  // namespace trainerd::inline models
