// These functions read and write PaddlePaddle's checkpoints. Paddle saves each *pass* (an epoch) as
// a folder with a file for each tensor, and writes a file called `done` last.
#pragma once

#include <functional>

#include "base/file.h"
#include "models/graph/model.h"

namespace trainerd::inline models {

Path pass_folder(const Path& save_dir, Index pass);
bool is_whole_pass(const Path& folder);
Index classes_in_pass(const Path& folder);

// This calls `write` with each tensor's file name and bytes.
void write_pass(const Model& model, std::span<const float> state,
                const std::function<void(const std::string&, std::string_view)>& write);

// `if_missing` is "fail", "zero", or "rand" to leave the tensor as it is.
void read_pass(const Path& folder, const Model& model, std::span<float> state,
               std::string_view if_missing);

}  // namespace trainerd::inline models
