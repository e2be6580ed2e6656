#include "models/weights.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/memory.h"

namespace trainerd {

std::vector<TensorView> tensor_views(const Model& model, std::span<const float> state) {
  std::vector<TensorView> views;
  views.reserve(model.tensors.size());
  for (const Tensor& tensor : model.tensors) {
    views.push_back({tensor.name, tensor.dims, std::as_bytes(part(state, tensor.range()))});
  }
  return views;
}

void read_tensors(SafetensorsReader& file, const Model& model, std::span<float> state) {
  for (const Tensor& tensor : model.tensors) {
    file.read(tensor.name, tensor.dims, part(state, tensor.range()));
  }
}

void write_weights(const Path& path, const Model& model, std::span<const float> state,
                   PixelScaling scaling, Metadata more) {
  const Shape input = model.input();
  more.insert({{"format", "pt"},  // Hugging Face's loaders ask for this.
               {"format_version", std::to_string(kWeightsFormatVersion)},
               {"model", model.name},
               {"input_shape", fmt::format("[{},{},{}]", input.c, input.h, input.w)},
               {"input_scaling",
                fmt::format(R"({{"scale":{},"offset":{}}})", scaling.scale, scaling.offset)}});
  write_safetensors(path, tensor_views(model, state), more);
}

void read_weights(const Path& path, const Model& model, std::span<float> state) {
  SafetensorsReader file(path);
  // The two ResNets have the same tensors.
  const auto origin = file.metadata().find("model");
  if (file.metadata().contains("input_scaling") && origin != file.metadata().end() &&
      origin->second != model.name) {
    throw BadInput("{} has the weights of {}, not of {}", path.string(), origin->second,
                   model.name);
  }
  read_tensors(file, model, state);
  for (const SafetensorsReader::Entry& entry : file.entries()) {
    if (entry.name.ends_with(".num_batches_tracked")) continue;  // PyTorch's own counter.
    const auto tensor = std::find_if(model.tensors.begin(), model.tensors.end(),
                                     [&](const Tensor& own) { return own.name == entry.name; });
    if (tensor == model.tensors.end()) {
      throw BadInput("{} has the tensor {}, which {} lacks", path.string(), entry.name, model.name);
    }
    const std::span<const float> values = part(state, tensor->range());
    if (!std::all_of(values.begin(), values.end(), [](float v) { return std::isfinite(v); })) {
      throw BadInput("{} has a value in {} that is not finite", path.string(), entry.name);
    }
  }
}

}  // namespace trainerd
