// This file runs a convolution with oneDNN, which takes every layer that no other method suits.

#include <dnnl.hpp>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "base/error.h"
#include "kernels/cpu/conv/method.h"
#include "kernels/cpu/onednn.h"

namespace trainerd::inline kernels::cpu {
namespace {

using Desc = dnnl::memory::desc;
using Dims = dnnl::memory::dims;
using Tag = dnnl::memory::format_tag;

constexpr auto kFloat = dnnl::memory::data_type::f32;

// This holds oneDNN's kernel for one direction of a convolution, and the layouts that it wants.
// In a backward pass, a tensor's layout is its gradient's too.
struct ConvDescriptor {
  dnnl::primitive_desc primitive;
  Desc input;
  Desc weights;
  Desc output;
};

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

Desc activations(Shape shape, Tag tag, dnnl::memory::data_type type) {
  return {{shape.n, shape.c, shape.h, shape.w}, type, tag};
}

dnnl::memory::data_type type_of(const Blocked& tensor) {
  return tensor.is_bf16() ? dnnl::memory::data_type::bf16 : kFloat;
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
  const Dims gaps{window.rows.dilation - 1, window.columns.dilation - 1};
  const Dims before{window.rows.pad_before, window.columns.pad_before};
  const Dims after{window.rows.pad_after, window.columns.pad_after};
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);

  if (direction == Direction::forward) {
    const auto forward = descriptor_maker<dnnl::convolution_forward>(attributes)(
        dnnl::prop_kind::forward_training, kDirect, input, weights, output, strides, gaps, before,
        after);
    if (!forward) return std::nullopt;
    return {{forward, forward.src_desc(), forward.weights_desc(), forward.dst_desc()}};
  }
  // The backward passes need a forward pass as a hint, which may not exist for their own types.
  const auto forward = descriptor_maker<dnnl::convolution_forward>(attributes)(
      dnnl::prop_kind::forward_training, kDirect, any_like(input), any_like(weights),
      any_like(output), strides, gaps, before, after);
  if (!forward) return std::nullopt;
  if (direction == Direction::backward_data) {
    const auto data = descriptor_maker<dnnl::convolution_backward_data>(attributes, forward)(
        kDirect, input, weights, output, strides, gaps, before, after);
    if (!data) return std::nullopt;
    return {{data, data.diff_src_desc(), data.weights_desc(), data.diff_dst_desc()}};
  }
  const auto learn = descriptor_maker<dnnl::convolution_backward_weights>(attributes, forward)(
      kDirect, input, weights, output, strides, gaps, before, after);
  if (!learn) return std::nullopt;
  return {{learn, learn.src_desc(), learn.diff_weights_desc(), learn.diff_dst_desc()}};
}

Desc our_layout(const Blocked& tensor) {
  return activations(tensor.shape, blocked_tag(tensor.lanes), type_of(tensor));
}

Desc canonical_weights(const Conv& op, Shape input) {
  return {weight_dims(op, input), kFloat, op.groups > 1 ? Tag::goihw : Tag::oihw};
}

// A kernel that works in our layout is preferred. The weights have the tensors' precision, but
// their gradient is always fp32. `weights` fixes their layout, unless it is null.
ConvDescriptor describe_conv(const Conv& op, Direction direction, const Blocked& input,
                             const Blocked& output, const Desc* weights) {
  const Desc any_weights(weight_dims(op, input.shape),
                         direction == Direction::backward_weights ? kFloat : type_of(input),
                         Tag::any);
  const Tag native = blocked_tag(input.lanes);
  std::vector<std::pair<Tag, Tag>> candidates{{native, native}, {Tag::any, Tag::any}};
  // A first layer's few channels would be mostly padding, so oneDNN reads those plain.
  if (input.shape.c <= 3) candidates.insert(candidates.begin(), {Tag::nchw, native});
  // AMX's kernels want the channels last.
  if (input.is_bf16() && has_amx()) std::ranges::reverse(candidates);

  std::optional<ConvDescriptor> slow;
  for (const auto& [input_tag, output_tag] : candidates) {
    const auto found =
        try_layouts(op, direction, activations(input.shape, input_tag, type_of(input)),
                    weights != nullptr ? *weights : any_weights,
                    activations(output.shape, output_tag, type_of(output)));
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

struct ArgumentNames {
  int input;
  int weights;
  int output;
};

ArgumentNames argument_names(Direction direction) {
  if (direction == Direction::forward) return {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
  if (direction == Direction::backward_data) {
    return {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST};
  }
  return {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST};
}

Index bytes_in(const Desc& layout) { return static_cast<Index>(layout.get_size()); }
dnnl::memory unbound_memory(const Desc& layout) { return {layout, engine(), nullptr}; }

// Chunks follow from the shape alone. Each chunk of a weight gradient costs a pass over the
// weights, which only pays when the chunk has enough pixels.
Index samples_per_chunk(Direction direction, Shape output) {
  constexpr Index kMaxChunks = 16;
  constexpr Index kPixelsPerWeightChunk = 512;
  Index chunks = kMaxChunks;
  while (direction == Direction::backward_weights && chunks > 2 &&
         output.n * output.pixels() < chunks * kPixelsPerWeightChunk) {
    chunks /= 2;
  }
  return ceil_div(output.n, chunks);
}

// This is one tensor of a oneDNN call. If oneDNN wants another layout than ours, the workspace
// holds a reordered copy.
class ConvOperand {
 public:
  ConvOperand(const Desc& native, const Desc& onednn, WorkspaceLayout& workspace)
      : native_(unbound_memory(native)), onednn_(unbound_memory(onednn)) {
    if (native != onednn) copy_offset_ = workspace.add(bytes_in(onednn));
  }

  const dnnl::memory& memory() const { return onednn_; }
  // This takes our tensor's address, and returns where oneDNN will look for it.
  float* bind(const float* native, std::byte* workspace) {
    auto* data = const_cast<float*>(native);
    if (copy_offset_ >= 0) {
      native_.set_data_handle(data);
      data = floats_at(workspace, copy_offset_);
    }
    onednn_.set_data_handle(data);
    return data;
  }
  void reorder_to_onednn(dnnl::stream& stream) { convert(native_, onednn_, stream); }
  void reorder_back(dnnl::stream& stream) { convert(onednn_, native_, stream); }

 private:
  void convert(dnnl::memory& from, dnnl::memory& to, dnnl::stream& stream) {
    if (copy_offset_ < 0) return;
    if (!reorder_) reorder_ = dnnl::reorder(from, to);
    reorder_.execute(stream, from, to);
  }

  dnnl::memory native_;
  dnnl::memory onednn_;
  Index copy_offset_ = -1;
  dnnl::reorder reorder_;
};

// A pass is normally one oneDNN call on all threads. For deterministic results it is one
// single-threaded call for each fixed chunk of the samples.
class OneDnnPass final : public ConvPass {
 public:
  OneDnnPass(const Conv& op, Direction direction, const Setup& setup)
      : direction_(direction), setup_(setup), epilogue_(setup, op.relu) {
    const Index samples = setup.spec.output.n;
    if (!setup.options.deterministic) {
      add_chunk(op, {0, samples});
      return;
    }
    const SingleThreadScope single_thread;
    const Index length = samples_per_chunk(direction, setup.spec.output);
    for (Index i = 0; i * length < samples; ++i) add_chunk(op, piece(i, length, samples));
  }

  void run(const Operands& io) override {
    if (direction_ == Direction::forward) {
      run(io.inputs[0], io.weight(), io.output, io.workspace);
      return epilogue_.apply_to_all(io);
    }
    const bool learns = direction_ == Direction::backward_weights;
    run(learns ? io.inputs[0] : io.input_gradients[0], learns ? io.weight_gradient() : io.weight(),
        io.output_gradient, io.workspace);
  }

 private:
  struct Chunk {
    Index first_sample;
    dnnl::primitive_desc descriptor;
    ConvOperand input;
    ConvOperand output;
    Index scratch_offset;
    // It locates the chunk's own weight gradient, or is negative if it has none.
    Index partial_offset;
    std::unordered_map<int, dnnl::memory> arguments;
    dnnl::stream stream{engine()};
    dnnl::primitive primitive{};  // It is compiled at first use, so that planning stays quick.
  };

  void add_chunk(const Conv& op, Range samples) {
    const Blocked input = setup_.simd.blocked(setup_.spec.inputs[0].with_samples(samples.size()));
    const Blocked output = setup_.simd.blocked(setup_.spec.output.with_samples(samples.size()));
    // All chunks share the first one's layout of the weights.
    const auto shared = weights_ ? weights_->memory().get_desc() : Desc();
    const auto conv = describe_conv(op, direction_, input, output, weights_ ? &shared : nullptr);
    if (!weights_) weights_.emplace(canonical_weights(op, input.shape), conv.weights, workspace_);

    const auto scratch = conv.primitive.scratchpad_desc();
    const bool is_partial = direction_ == Direction::backward_weights && !chunks_.empty();
    Chunk chunk{.first_sample = samples.begin,
                .descriptor = conv.primitive,
                .input{our_layout(input), conv.input, workspace_},
                .output{our_layout(output), conv.output, workspace_},
                .scratch_offset = workspace_.add(bytes_in(scratch)),
                .partial_offset = is_partial ? workspace_.add(bytes_in(conv.weights)) : -1,
                .arguments{}};
    const ArgumentNames names = argument_names(direction_);
    chunk.arguments = {{names.input, chunk.input.memory()},
                       {names.weights, unbound_memory(conv.weights)},
                       {names.output, chunk.output.memory()},
                       {DNNL_ARG_SCRATCHPAD, unbound_memory(scratch)}};
    chunks_.push_back(std::move(chunk));
  }

  // Of the three tensors, the pass writes the one that its direction computes.
  void run(const float* input, const float* weights, const float* output, std::byte* workspace) {
    const bool learns = direction_ == Direction::backward_weights;
    float* onednn_weights = weights_->bind(weights, workspace);
    if (!learns) weights_->reorder_to_onednn(chunks_[0].stream);
    const auto run_one = [&](Index i) {
      run_chunk(chunks_[i], input, onednn_weights, output, workspace);
    };
    if (setup_.options.deterministic) {
      parallel_for_onednn(std::ssize(chunks_), run_one);
    } else {
      run_one(0);
    }
    if (learns) {
      add_partials(onednn_weights, workspace);
      weights_->reorder_back(chunks_[0].stream);
    }
  }

  void run_chunk(Chunk& chunk, const float* input, float* weights, const float* output,
                 std::byte* workspace) const {
    if (!chunk.primitive) chunk.primitive = dnnl::primitive(chunk.descriptor);
    chunk.input.bind(input + setup_.input().plane_at(chunk.first_sample, 0), workspace);
    chunk.output.bind(output + setup_.output().plane_at(chunk.first_sample, 0), workspace);
    if (chunk.partial_offset >= 0) weights = floats_at(workspace, chunk.partial_offset);
    chunk.arguments.at(argument_names(direction_).weights).set_data_handle(weights);
    chunk.arguments.at(DNNL_ARG_SCRATCHPAD).set_data_handle(workspace + chunk.scratch_offset);

    if (direction_ != Direction::backward_data) chunk.input.reorder_to_onednn(chunk.stream);
    if (direction_ != Direction::forward) chunk.output.reorder_to_onednn(chunk.stream);
    chunk.primitive.execute(chunk.stream, chunk.arguments);
    if (direction_ == Direction::backward_data) chunk.input.reorder_back(chunk.stream);
    if (direction_ == Direction::forward) chunk.output.reorder_back(chunk.stream);
  }

  void add_partials(float* weights, std::byte* workspace) const {
    if (chunks_.size() == 1) return;
    parallel_pieces(bytes_in(weights_->memory().get_desc()) / kFloatBytes, [&](Range range) {
      float* total = weights + range.begin;
      for (std::size_t i = 1; i < chunks_.size(); ++i) {
        const float* partial = floats_at(workspace, chunks_[i].partial_offset) + range.begin;
        setup_.simd.add(total, partial, range.size(), total);
      }
    });
  }

  Direction direction_;
  Setup setup_;
  Epilogue epilogue_;
  std::optional<ConvOperand> weights_;
  std::vector<Chunk> chunks_;
};

}  // namespace

ConvPassPtr make_onednn_pass(const Conv& op, Direction direction, const Setup& setup) {
  return std::make_unique<OneDnnPass>(op, direction, setup);
}

}  // namespace trainerd::inline kernels::cpu
