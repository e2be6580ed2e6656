#pragma once

#include "models/model.h"
#include "models/safetensors.h"
#include "models/zoo.h"

namespace trainerd {

// A weights file is a PyTorch state dict in safetensors form. Its metadata says how to feed the
// model and how to read its answer.
constexpr int kWeightsFormatVersion = 1;

// "[3,224,224]"
std::string shape_text(Shape input);
// With all that `more` lacks of a weights file's metadata.
Metadata describe_weights(const Model& model, PixelScaling scaling, Metadata more);

// The model's tensors within its flat state.
std::vector<TensorView> tensor_views(const Model& model, std::span<const float> state,
                                     const std::string& prefix = "");

// Equal weights give equal bytes. `more` says what only the data knows, such as the classes.
void write_weights(const Path& path, const Model& model, std::span<const float> state,
                   PixelScaling scaling, Metadata more);

// What to do when a file's last layer is missing, or is for another number of classes.
enum class Head { must_fit, may_stay_new };

// Both throw BadInput for a tensor that does not fit. The second takes a whole state dict, ours or
// PyTorch's, which may have nothing more.
void read_tensors(SafetensorsReader& file, const Model& model, std::span<float> state,
                  Head head = Head::must_fit, const std::string& prefix = "");
void read_weights(SafetensorsReader& file, const Model& model, std::span<float> state,
                  Head head = Head::must_fit);

}  // namespace trainerd
