#include "models/weights.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "base/memory.h"

namespace trainerd {
namespace {

std::string scaling_text(PixelScaling scaling) {
  const auto numbers = [&](float PixelScaling::Line::*part) {
    return scaling.is_uniform() ? fmt::format("{}", scaling.red.*part)
                                : fmt::format("[{},{},{}]", scaling.red.*part, scaling.green.*part,
                                              scaling.blue.*part);
  };
  return fmt::format(R"({{"scale":{},"offset":{}}})", numbers(&PixelScaling::Line::scale),
                     numbers(&PixelScaling::Line::offset));
}

bool has_other_classes(const SafetensorsReader::Entry* entry, const Tensor& head) {
  return entry != nullptr && entry->dims.size() == head.dims.size() &&
         entry->dims[0] != head.dims[0] &&
         std::equal(head.dims.begin() + 1, head.dims.end(), entry->dims.begin() + 1);
}

// PyTorch's own counter, and torchvision's second head.
bool is_only_for_pytorch(std::string_view name) {
  return name.ends_with(".num_batches_tracked") || name.starts_with("AuxLogits.");
}

}  // namespace

std::string shape_text(Shape input) { return fmt::format("[{},{},{}]", input.c, input.h, input.w); }

Metadata describe_weights(const Model& model, PixelScaling scaling, Metadata more) {
  more.insert({{"format_version", std::to_string(kWeightsFormatVersion)},
               {"model", model.name},
               {"input_shape", shape_text(model.input())},
               {"input_scaling", scaling_text(scaling)}});
  return more;
}

std::vector<TensorView> tensor_views(const Model& model, std::span<const float> state,
                                     const std::string& prefix) {
  std::vector<TensorView> views;
  views.reserve(model.tensors.size());
  for (const Tensor& tensor : model.tensors) {
    views.push_back(
        {prefix + tensor.name, tensor.dims, std::as_bytes(part(state, tensor.range()))});
  }
  return views;
}

void write_weights(const Path& path, const Model& model, std::span<const float> state,
                   PixelScaling scaling, Metadata more) {
  more["format"] = "pt";  // Hugging Face's loaders ask for this.
  write_safetensors(path, tensor_views(model, state),
                    describe_weights(model, scaling, std::move(more)));
}

void read_tensors(SafetensorsReader& file, const Model& model, std::span<float> state, Head head,
                  const std::string& prefix) {
  const Node& last = model.head();
  const Tensor& last_weight = model.tensors[last.weight.value_or(0)];
  const SafetensorsReader::Entry* theirs = file.find(prefix + last_weight.name);
  const bool skips_head =
      head == Head::may_stay_new && (theirs == nullptr || has_other_classes(theirs, last_weight));
  for (Index index = 0; index < std::ssize(model.tensors); ++index) {
    if (skips_head && (index == last.weight || index == last.bias)) continue;
    const Tensor& tensor = model.tensors[index];
    file.read(prefix + tensor.name, tensor.dims, part(state, tensor.range()));
  }
  if (!skips_head) return;
  log_info(fmt::format("the weights are for {} classes and the data has {}, so {} starts afresh",
                       theirs != nullptr ? theirs->dims[0] : 0, last_weight.dims[0], last.name));
}

void read_weights(SafetensorsReader& file, const Model& model, std::span<float> state, Head head) {
  const std::string path = file.path();
  read_tensors(file, model, state, head);
  for (const SafetensorsReader::Entry& entry : file.entries()) {
    if (is_only_for_pytorch(entry.name)) continue;
    const auto tensor = std::ranges::find(model.tensors, entry.name, &Tensor::name);
    if (tensor == model.tensors.end()) {
      throw BadInput("{} has the tensor {}, which {} lacks", path, entry.name, model.name);
    }
    if (!std::ranges::all_of(part(state, tensor->range()),
                             [](float v) { return std::isfinite(v); })) {
      throw BadInput("{} has a value in {} that is not finite", path, entry.name);
    }
  }
}

}  // namespace trainerd
