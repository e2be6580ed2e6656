#pragma once

#include <functional>

#include "base/file.h"
#include "models/model.h"

namespace trainerd {

// Paddle saves a pass as a folder: a file for each tensor, and then one called `done`.

Path pass_folder(const Path& save_dir, Index pass);
bool is_whole_pass(const Path& folder);
// Throws BadInput.
Index classes_in_pass(const Path& folder);

// Calls `write` with each tensor's file name and bytes.
void write_pass(const Model& model, std::span<const float> state,
                const std::function<void(const std::string&, std::string_view)>& write);

// `if_missing` is "fail", "zero", or "rand" to leave the tensor as it is. Throws BadInput.
void read_pass(const Path& folder, const Model& model, std::span<float> state,
               std::string_view if_missing);

}  // namespace trainerd
