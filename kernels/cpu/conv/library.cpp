// Convolutions by oneDNN.

#include <unordered_map>
#include <vector>

#include "kernels/cpu/conv/descriptor.h"
#include "kernels/cpu/solo.h"

namespace trainerd::cpu {
namespace {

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

Index bytes_in(const dnnl::memory::desc& layout) { return static_cast<Index>(layout.get_size()); }
dnnl::memory unplaced(const dnnl::memory::desc& layout) { return {layout, engine(), nullptr}; }

// A function of the shape alone. Each chunk of a weight gradient costs a pass over the weights,
// which only pays when the chunk has enough pixels.
Index samples_per_chunk(Direction direction, Shape output) {
  constexpr Index kMostChunks = 16;
  constexpr Index kPixelsPerWeightChunk = 512;
  Index chunks = kMostChunks;
  while (direction == Direction::backward_weights && chunks > 2 &&
         output.n * output.pixels() < chunks * kPixelsPerWeightChunk) {
    chunks /= 2;
  }
  return ceil_div(output.n, chunks);
}

// One tensor of a oneDNN call. Where oneDNN wants another layout than ours, a copy in that layout
// stands in the workspace.
class ConvOperand {
 public:
  ConvOperand(const dnnl::memory::desc& ours, const dnnl::memory::desc& theirs, Regions& workspace);

  const dnnl::memory& theirs() const { return theirs_; }
  // Says where our tensor is. Returns where oneDNN will look for it.
  float* place(const float* ours, std::byte* workspace);
  void to_theirs(dnnl::stream& stream) { convert(ours_, theirs_, stream); }
  void to_ours(dnnl::stream& stream) { convert(theirs_, ours_, stream); }

 private:
  void convert(dnnl::memory& from, dnnl::memory& to, dnnl::stream& stream);

  dnnl::memory ours_;
  dnnl::memory theirs_;
  Index copy_offset_ = -1;
  dnnl::reorder reorder_;
};

// One direction of a convolution. Normally that is one oneDNN call on all threads. For
// deterministic results it is one single-threaded call for each fixed chunk of the samples.
class LibraryPass final : public ConvPass {
 public:
  LibraryPass(const Conv& op, Direction direction, const Setup& setup);

  Index workspace_bytes() const override { return workspace_.bytes(); }
  void run(const Operands& at) override {
    if (direction_ == Direction::forward) {
      run(at.inputs[0], at.weight, at.output, at.workspace);
      return epilogue_.apply_to_all(at);
    }
    const bool learns = direction_ == Direction::backward_weights;
    run(learns ? at.inputs[0] : at.input_gradients[0], learns ? at.weight_gradient : at.weight,
        at.output_gradient, at.workspace);
  }

 private:
  struct Chunk {
    Index first_sample;
    dnnl::primitive_desc descriptor;
    ConvOperand input;
    ConvOperand output;
    Index scratch_offset;
    Index partial_offset;  // Its own weight gradient. Negative where it uses the shared weights.
    std::unordered_map<int, dnnl::memory> arguments;
    dnnl::stream stream{engine()};
    dnnl::primitive primitive{};  // Compiled at first use, so that planning stays quick.
  };

  // Of the three tensors, the pass writes the one that its direction computes.
  void run(const float* input, const float* weights, const float* output, std::byte* workspace);
  void add_chunk(const Conv& op, Range samples);
  void run_chunk(Chunk& chunk, const float* input, float* weights, const float* output,
                 std::byte* workspace) const;
  void add_partials(float* weights, std::byte* workspace) const;

  Direction direction_;
  Setup setup_;
  Epilogue epilogue_;
  Regions workspace_;
  std::optional<ConvOperand> weights_;
  std::vector<Chunk> chunks_;
};

ConvOperand::ConvOperand(const dnnl::memory::desc& ours, const dnnl::memory::desc& theirs,
                         Regions& workspace)
    : ours_(unplaced(ours)), theirs_(unplaced(theirs)) {
  if (ours != theirs) copy_offset_ = workspace.add(bytes_in(theirs));
}

float* ConvOperand::place(const float* ours, std::byte* workspace) {
  auto* data = const_cast<float*>(ours);
  if (copy_offset_ >= 0) {
    ours_.set_data_handle(data);
    data = floats_at(workspace, copy_offset_);
  }
  theirs_.set_data_handle(data);
  return data;
}

void ConvOperand::convert(dnnl::memory& from, dnnl::memory& to, dnnl::stream& stream) {
  if (copy_offset_ < 0) return;
  if (!reorder_) reorder_ = dnnl::reorder(from, to);
  reorder_.execute(stream, from, to);
}

LibraryPass::LibraryPass(const Conv& op, Direction direction, const Setup& setup)
    : direction_(direction), setup_(setup), epilogue_(setup, op.relu) {
  const Index samples = setup.spec.output.n;
  if (!setup.options.deterministic) {
    add_chunk(op, {0, samples});
    return;
  }
  const Solo solo;
  const Index length = samples_per_chunk(direction, setup.spec.output);
  for (Index i = 0; i * length < samples; ++i) add_chunk(op, piece(i, length, samples));
}

void LibraryPass::add_chunk(const Conv& op, Range samples) {
  const Blocked input{setup_.spec.inputs[0].with_samples(samples.size()), setup_.simd.lanes};
  const Blocked output{setup_.spec.output.with_samples(samples.size()), setup_.simd.lanes};
  // All chunks share the first one's layout of the weights.
  const auto shared = weights_ ? weights_->theirs().get_desc() : dnnl::memory::desc();
  const auto conv = describe_conv(op, direction_, setup_.options.precision, input, output,
                                  weights_ ? &shared : nullptr);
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
  chunk.arguments = {{names.input, chunk.input.theirs()},
                     {names.weights, unplaced(conv.weights)},
                     {names.output, chunk.output.theirs()},
                     {DNNL_ARG_SCRATCHPAD, unplaced(scratch)}};
  chunks_.push_back(std::move(chunk));
}

void LibraryPass::run(const float* input, const float* weights, const float* output,
                      std::byte* workspace) {
  const bool learns = direction_ == Direction::backward_weights;
  float* their_weights = weights_->place(weights, workspace);
  if (!learns) weights_->to_theirs(chunks_[0].stream);
  const auto run_one = [&](Index i) {
    run_chunk(chunks_[i], input, their_weights, output, workspace);
  };
  if (setup_.options.deterministic) {
    parallel_solos(std::ssize(chunks_), run_one);
  } else {
    run_one(0);
  }
  if (learns) {
    add_partials(their_weights, workspace);
    weights_->to_ours(chunks_[0].stream);
  }
}

void LibraryPass::run_chunk(Chunk& chunk, const float* input, float* weights, const float* output,
                            std::byte* workspace) const {
  if (!chunk.primitive) chunk.primitive = dnnl::primitive(chunk.descriptor);
  chunk.input.place(input + setup_.input().plane_at(chunk.first_sample, 0), workspace);
  chunk.output.place(output + setup_.output().plane_at(chunk.first_sample, 0), workspace);
  if (chunk.partial_offset >= 0) weights = floats_at(workspace, chunk.partial_offset);
  chunk.arguments.at(argument_names(direction_).weights).set_data_handle(weights);
  chunk.arguments.at(DNNL_ARG_SCRATCHPAD).set_data_handle(workspace + chunk.scratch_offset);

  if (direction_ != Direction::backward_data) chunk.input.to_theirs(chunk.stream);
  if (direction_ != Direction::forward) chunk.output.to_theirs(chunk.stream);
  chunk.primitive.execute(chunk.stream, chunk.arguments);
  if (direction_ == Direction::backward_data) chunk.input.to_ours(chunk.stream);
  if (direction_ == Direction::forward) chunk.output.to_ours(chunk.stream);
}

void LibraryPass::add_partials(float* weights, std::byte* workspace) const {
  if (chunks_.size() == 1) return;
  parallel_pieces(bytes_in(weights_->theirs().get_desc()) / kFloatBytes, [&](Range range) {
    float* total = weights + range.begin;
    for (std::size_t i = 1; i < chunks_.size(); ++i) {
      const float* partial = floats_at(workspace, chunks_[i].partial_offset) + range.begin;
      setup_.simd.add(total, partial, range.size(), total);
    }
  });
}

}  // namespace

OwnedPass make_library_pass(const Conv& op, Direction direction, const Setup& setup) {
  return std::make_unique<LibraryPass>(op, direction, setup);
}

}  // namespace trainerd::cpu
