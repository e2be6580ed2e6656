#include "kernels/cpu/conv/descriptor.h"

#include <optional>
#include <string_view>

#include "base/error.h"
#include "kernels/cpu/isa.h"

namespace trainerd::cpu {
namespace {

using Desc = dnnl::memory::desc;
using Dims = dnnl::memory::dims;
using Tag = dnnl::memory::format_tag;

constexpr auto kFloat = dnnl::memory::data_type::f32;

Desc activations(Shape shape, Tag tag, dnnl::memory::data_type type = kFloat) {
  return {{shape.n, shape.c, shape.h, shape.w}, type, tag};
}

Tag blocked_tag(Index lanes) {
  if (lanes == 16) return Tag::nChw16c;
  if (lanes == 8) return Tag::nChw8c;
  if (lanes == 4) return Tag::nChw4c;
  ensure(lanes == 1, "a vector holds 1, 4, 8 or 16 floats");
  return Tag::nchw;
}

Dims weight_dims(const Conv& op, Shape input) {
  Dims dims{op.filters / op.groups, input.c / op.groups, op.window.rows.size,
            op.window.columns.size};
  if (op.groups > 1) dims.insert(dims.begin(), op.groups);
  return dims;
}

// oneDNN 3 takes an operation's arguments directly. oneDNN 2 wants them in a `desc` first.
template <class Primitive, class... Hint>
auto descriptor_maker(const dnnl::primitive_attr& attributes, const Hint&... hint) {
  return [&](const auto&... operation) {
    constexpr bool kAllowEmpty = true;
#if DNNL_VERSION_MAJOR >= 3
    return typename Primitive::primitive_desc(engine(), operation..., hint..., attributes,
                                              kAllowEmpty);
#else
    return typename Primitive::primitive_desc(typename Primitive::desc(operation...), attributes,
                                              engine(), hint..., kAllowEmpty);
#endif
  };
}

Desc any_like(const Desc& layout) {
#if DNNL_VERSION_MAJOR >= 3
  return {layout.get_dims(), kFloat, Tag::any};
#else
  return {layout.dims(), kFloat, Tag::any};
#endif
}

std::optional<ConvDescriptor> try_layouts(const Conv& op, Direction direction, const Desc& input,
                                          const Desc& weights, const Desc& output) {
  const Window& window = op.window;
  const Dims strides{window.rows.stride, window.columns.stride};
  const Dims before{window.rows.pad_before, window.columns.pad_before};
  const Dims after{window.rows.pad_after, window.columns.pad_after};
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);

  if (direction == Direction::forward) {
    const auto forward = descriptor_maker<dnnl::convolution_forward>(attributes)(
        dnnl::prop_kind::forward_training, kDirect, input, weights, output, strides, before, after);
    if (!forward) return std::nullopt;
    return {{forward, forward.src_desc(), forward.weights_desc(), forward.dst_desc()}};
  }
  // The other directions want a forward pass as a hint, which their own types may not make.
  const auto forward = descriptor_maker<dnnl::convolution_forward>(attributes)(
      dnnl::prop_kind::forward_training, kDirect, any_like(input), any_like(weights),
      any_like(output), strides, before, after);
  if (!forward) return std::nullopt;
  if (direction == Direction::backward_data) {
    const auto data = descriptor_maker<dnnl::convolution_backward_data>(attributes, forward)(
        kDirect, input, weights, output, strides, before, after);
    if (!data) return std::nullopt;
    return {{data, data.diff_src_desc(), data.weights_desc(), data.diff_dst_desc()}};
  }
  const auto learn = descriptor_maker<dnnl::convolution_backward_weights>(attributes, forward)(
      kDirect, input, weights, output, strides, before, after);
  if (!learn) return std::nullopt;
  return {{learn, learn.src_desc(), learn.diff_weights_desc(), learn.diff_dst_desc()}};
}

}  // namespace

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

Desc our_layout(const Blocked& tensor) {
  return activations(tensor.shape, blocked_tag(tensor.lanes));
}

Desc canonical_weights(const Conv& op, Shape input) {
  return {weight_dims(op, input), kFloat, op.groups > 1 ? Tag::goihw : Tag::oihw};
}

ConvDescriptor describe_conv(const Conv& op, Direction direction, Precision precision,
                             const Blocked& input, const Blocked& output, const Desc* weights) {
  const auto type_unless = [&](Direction writes) {
    return direction == writes || precision == Precision::fp32 ? kFloat
                                                               : dnnl::memory::data_type::bf16;
  };
  const Desc any_weights(weight_dims(op, input.shape), type_unless(Direction::backward_weights),
                         Tag::any);
  const Tag ours = blocked_tag(input.lanes);
  std::vector<std::pair<Tag, Tag>> candidates{{ours, ours}, {Tag::any, Tag::any}};
  // A first layer's few channels would be mostly padding, so oneDNN reads those plain.
  if (input.shape.c <= 3) candidates.insert(candidates.begin(), {Tag::nchw, ours});
  // AMX's kernels take the channels last.
  if (precision == Precision::bf16 && has_amx()) std::ranges::reverse(candidates);

  std::optional<ConvDescriptor> slow;
  for (const auto& [input_tag, output_tag] : candidates) {
    const auto found = try_layouts(
        op, direction, activations(input.shape, input_tag, type_unless(Direction::backward_data)),
        weights != nullptr ? *weights : any_weights,
        activations(output.shape, output_tag, type_unless(Direction::forward)));
    if (!found) continue;
    if (!std::string_view(found->primitive.impl_info_str()).starts_with("ref")) return *found;
    slow = found;
  }
  if (!slow) {
    throw BadInput("oneDNN has no convolution for {} samples of {}x{}x{}. Lower --batch_size",
                   input.shape.n, input.shape.c, input.shape.h, input.shape.w);
  }
  return *slow;
}

}  // namespace trainerd::cpu
