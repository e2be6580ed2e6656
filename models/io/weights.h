// A weights file is a PyTorch state dict in safetensors form. Its metadata says how to prepare the
// model's input and how to read its output.
#pragma once

#include "models/graph/model.h"
#include "models/io/safetensors.h"
#include "models/zoo/zoo.h"

namespace trainerd::inline models {

constexpr int kWeightsFormatVersion = 3;

// The text looks like "[3,224,224]".
std::string shape_text(Shape input);
// This adds a weights file's standard keys to `more`, unless it has them already.
Metadata describe_weights(const Model& model, PixelScaling scaling, Metadata more);

std::vector<TensorView> tensor_views(const Model& model, std::span<const float> state,
                                     const std::string& prefix = "");

// Equal weights give equal bytes. `more` says what only the data knows, such as the classes.
void write_weights(const Path& path, const Model& model, std::span<const float> state,
                   PixelScaling scaling, Metadata more);

// This says what happens if a file's last layer is missing or has another number of classes.
enum class Head {
  must_match,
  may_reinitialize,
  skipped,   // The model's last layer stays as it is, whatever the file has.
  identity,  // The model's outputs are then the features that its last layer is given.
};

// Both throw BadInput for a tensor that does not match. Like load_state_dict(strict=True),
// read_weights also rejects tensors that the model lacks.
void read_tensors(TensorFile& file, const Model& model, std::span<float> state,
                  Head head = Head::must_match, const std::string& prefix = "");
void read_weights(TensorFile& file, const Model& model, std::span<float> state,
                  Head head = Head::must_match);

// This reads a part of a file's last layer, which has `classes` outputs. The model's output i gets
// the file's output rows[i], or stays as it is if that is -1. It throws BadInput.
void read_head_rows(TensorFile& file, const Model& model, std::span<float> state, Index classes,
                    std::span<const Index> rows, const std::string& prefix = "");

}  // namespace trainerd::inline models
