#include "kernels/cpu/conv_descriptor.h"

#include <optional>
#include <string_view>

#include "base/error.h"

namespace trainerd::cpu {
namespace {

using Desc = dnnl::memory::desc;
using Dims = dnnl::memory::dims;
using Tag = dnnl::memory::format_tag;

constexpr auto kFloat = dnnl::memory::data_type::f32;

Desc activations(Shape shape, Tag tag) {
  return {{shape.n, shape.c, shape.h, shape.w}, kFloat, tag};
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

void append_relu(dnnl::primitive_attr& attributes) {
  dnnl::post_ops after;
#if DNNL_VERSION_MAJOR >= 3
  after.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
#else
  after.append_eltwise(1, dnnl::algorithm::eltwise_relu, 0, 0);
#endif
  attributes.set_post_ops(after);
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

  if (direction == Direction::forward && op.relu) append_relu(attributes);
  const auto forward = descriptor_maker<dnnl::convolution_forward>(attributes)(
      dnnl::prop_kind::forward_training, kDirect, input, weights, bias_layout(op), output, strides,
      before, after);
  if (!forward) return std::nullopt;
  if (direction == Direction::forward) {
    return {{forward, forward.src_desc(), forward.weights_desc(), forward.dst_desc()}};
  }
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

Desc bias_layout(const Conv& op) { return op.bias ? Desc({op.filters}, kFloat, Tag::x) : Desc(); }

ConvDescriptor describe_conv(const Conv& op, Direction direction, const Blocked& input,
                             const Blocked& output, const Desc* weights) {
  const Desc any_weights(weight_dims(op, input.shape), kFloat, Tag::any);
  const Tag ours = blocked_tag(input.lanes);
  std::vector<std::pair<Tag, Tag>> candidates{{ours, ours}, {Tag::any, Tag::any}};
  // A first layer's few channels would be mostly padding, so oneDNN reads those plain.
  if (input.shape.c <= 3) candidates.insert(candidates.begin(), {Tag::nchw, ours});

  std::optional<ConvDescriptor> slow;
  for (const auto& [input_tag, output_tag] : candidates) {
    const auto found = try_layouts(op, direction, activations(input.shape, input_tag),
                                   weights != nullptr ? *weights : any_weights,
                                   activations(output.shape, output_tag));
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
