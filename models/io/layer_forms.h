// Every op has a form as a layer of a model file. This file reads those forms and checks their
// fields.
#pragma once

#include <google/protobuf/repeated_field.h>

#include <cstdint>
#include <vector>

#include "models/graph/builder.h"
#include "models/network.pb.h"

namespace trainerd::inline models {

using FileNumbers = google::protobuf::RepeatedField<std::int32_t>;

constexpr Index kMaxLayerWidth = 1 << 20;
constexpr double kMaxTensorValues = 0x1p33;

// This holds all that a layer's op depends on, besides the layer's own fields.
struct LayerContext {
  const ModelBuilder& net;
  Value input;               // It is the first input, or the images for a layer that has none.
  bool is_head = false;      // The head has an output channel for each class.
  float drop_path_rate = 0;  // It serves a `drop_path` that gives no rate.

  Shape shape() const { return net.shape(input); }
};

// These throw a BadInput that names the field, but not the layer.
Op op_of(const file::Layer& layer, const LayerContext& context);
Index field_within(const char* field, Index value, Index most);
// One of the `sizes` may be -1, and then takes what the others leave of `total`.
std::vector<Index> sizes_holding(Index total, const char* field, const FileNumbers& sizes);

}  // namespace trainerd::inline models
