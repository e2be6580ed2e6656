#include "models/io/weights.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "models/io/stored_forms.h"

namespace trainerd::inline models {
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

bool has_other_classes(const StoredTensor* entry, const Parameter& head) {
  return entry != nullptr && entry->dims.size() == head.dims.size() &&
         entry->dims[0] != head.dims[0] &&
         std::equal(head.dims.begin() + 1, head.dims.end(), entry->dims.begin() + 1);
}

// trainerd has no use for PyTorch's counters of batches and of averaged models, or for
// torchvision's auxiliary head.
bool is_only_for_pytorch(std::string_view name) {
  return name.ends_with(".num_batches_tracked") || name == "n_averaged" ||
         name.starts_with("AuxLogits.");
}

void make_head_identity(const Model& model, std::span<float> state) {
  for (const Index index : model.head().parameters)
    std::ranges::fill(part(state, model.tensors[index].range()), 0.0F);
  const Parameter& weight = model.head_weight();
  const Index outputs = weight.dims[0];
  if (weight.size() != outputs * outputs)
    throw BadInput("the last layer of {} reads more than one vector of features", model.name);
  for (Index i = 0; i < outputs; ++i) state[weight.offset + i * (outputs + 1)] = 1;
}

}  // namespace

std::string shape_text(Shape input) { return fmt::format("[{},{},{}]", input.c, input.h, input.w); }

Metadata describe_weights(const Model& model, PixelScaling scaling, Metadata more) {
  // A file has the lowest version that knows all of its keys, so that older releases can read it.
  constexpr std::array kKeysOfVersion2{"model_args", "interpolation", "eval_crop_mode",
                                       "crop",       "background",    "pixel_range"};
  const bool needs_version_2 =
      std::ranges::any_of(kKeysOfVersion2, [&](const char* key) { return more.contains(key); });
  more.insert({{"format_version", more.contains("task") ? "3"
                                  : needs_version_2     ? "2"
                                                        : "1"},
               {"model", model.name},
               {"input_shape", shape_text(model.input())},
               {"input_scaling", scaling_text(scaling)}});
  return more;
}

std::vector<TensorView> tensor_views(const Model& model, std::span<const float> state,
                                     const std::string& prefix) {
  std::vector<TensorView> views;
  views.reserve(model.tensors.size());
  for (const Parameter& tensor : model.tensors) {
    if (!tensor.is_saved()) continue;
    views.push_back(
        {prefix + tensor.name, tensor.dims, std::as_bytes(part(state, tensor.range()))});
  }
  return views;
}

void write_weights(const Path& path, const Model& model, std::span<const float> state,
                   PixelScaling scaling, Metadata more) {
  more["format"] = "pt";  // Hugging Face's loaders ask for this.
  write_safetensors(path, StateDict(tensor_views(model, state)).entries(),
                    describe_weights(model, scaling, std::move(more)));
}

void read_tensors(TensorFile& file, const Model& model, std::span<float> state, Head head,
                  const std::string& prefix) {
  const Node& last = model.head();
  const Parameter& last_weight = model.head_weight();
  const StoredTensor* theirs = file.find(prefix + last_weight.name);
  const bool is_unfit = theirs == nullptr || has_other_classes(theirs, last_weight);
  const bool skips_head = head == Head::skipped || (head != Head::must_match && is_unfit);
  for (Index index = 0; index < std::ssize(model.tensors); ++index) {
    if (skips_head && std::ranges::count(last.parameters, index) > 0) continue;
    const Parameter& tensor = model.tensors[index];
    const std::span<float> values = part(state, tensor.range());
    if (tensor.is_saved()) {
      file.read(prefix + tensor.name, tensor.dims, values);
    } else {
      std::ranges::copy(tensor.values, values.begin());
    }
  }
  if (!skips_head || head == Head::skipped) return;
  if (head == Head::identity) return make_head_identity(model, state);
  if (theirs == nullptr)
    return log_info(fmt::format("the weights have no classifier, so {} is new", last.name));
  log_info(fmt::format("the weights are for {} classes and the data has {}, so {} is reinitialized",
                       theirs->dims[0], last_weight.dims[0], last.name));
}

void read_head_rows(TensorFile& file, const Model& model, std::span<float> state, Index classes,
                    std::span<const Index> rows, const std::string& prefix) {
  for (const Index index : model.head().parameters) {
    const Parameter& tensor = model.tensors[index];
    std::vector<Index> dims = tensor.dims;
    const Index row_size = tensor.size() / std::exchange(dims[0], classes);
    std::vector<float> theirs(classes * row_size);
    file.read(prefix + tensor.name, dims, theirs);
    for (Index row = 0; row < std::ssize(rows); ++row) {
      if (rows[row] < 0) continue;
      std::copy_n(&theirs[rows[row] * row_size], row_size, &state[tensor.offset + row * row_size]);
    }
  }
}

void read_weights(TensorFile& file, const Model& model, std::span<float> state, Head head) {
  const std::string path = file.path();
  read_tensors(file, model, state, head);
  std::map<std::string_view, Range> ranges;
  for (const Parameter& tensor : model.tensors) ranges[tensor.name] = tensor.range();
  for (const StoredTensor& stored : file.tensors()) {
    if (is_only_for_pytorch(stored.name)) continue;
    const auto range = ranges.find(stored.name);
    if (range == ranges.end()) {
      throw BadInput("{} has the tensor {}, which {} lacks", path, printable(stored.name),
                     model.name);
    }
    if (!std::ranges::all_of(part(state, range->second), [](float v) { return std::isfinite(v); }))
      throw BadInput("{} has a value in {} that is not finite", path, stored.name);
  }
}

}  // namespace trainerd::inline models
