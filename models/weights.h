#pragma once

#include "models/model.h"
#include "models/safetensors.h"
#include "models/zoo.h"

namespace trainerd {

// A weights file is a PyTorch state dict in safetensors form. Its metadata says how to feed the
// model and how to read its answer.
constexpr int kWeightsFormatVersion = 1;

// The model's tensors within its flat state.
std::vector<TensorView> tensor_views(const Model& model, std::span<const float> state);
void read_tensors(SafetensorsReader& file, const Model& model, std::span<float> state);

// Equal weights give equal bytes. `more` says what only the data knows, such as the classes.
void write_weights(const Path& path, const Model& model, std::span<const float> state,
                   PixelScaling scaling, Metadata more);

// Takes our own files and PyTorch's. Throws BadInput unless they fit the model exactly.
void read_weights(const Path& path, const Model& model, std::span<float> state);

}  // namespace trainerd
