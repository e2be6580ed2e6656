// A thread computes the attention of one head of one sample at a time. It holds the scores of only
// a tile of queries, and the backward pass computes them again, so the score matrix is never whole.
// The softmax is in fp32. The products are in the tensors' precision, so each operand is packed
// first.

#include <algorithm>

#include "kernels/cpu/kernels.h"

namespace trainerd::inline kernels::cpu {
namespace {

constexpr Index kTileQueries = 72;
constexpr std::size_t kQueries = 0;
constexpr std::size_t kKeys = 1;
constexpr std::size_t kValues = 2;

// A row-major matrix in a thread's scratch has rows of whole vectors.
struct Matrix {
  float* data;
  Index row;

  Matrix from_row(Index first) const { return {data + first * row, row}; }
  Gemm::Scalars scalars() const { return {data, row, 1}; }
  Gemm::Scalars transposed_scalars() const { return {data, 1, row}; }
};

// These are the channels of one head of one sample in a blocked tensor.
struct Head {
  Blocked tensor;
  Index n;
  Index first_channel;

  Index value_at(Index channel, Index token) const {
    return tensor.channel_at(n, first_channel + channel) + token * tensor.lanes;
  }
  Index vector_at(Index channel, Index token) const {
    return tensor.plane_at(n, (first_channel + channel) / tensor.lanes) + token * tensor.pitch;
  }
};

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Attention& op, const Setup& setup)
      : setup_(setup),
        simd_(setup.simd),
        heads_(op.heads),
        scale_(op.scale_for(setup.spec.output)),
        width_(setup.spec.output.c / op.heads),
        keys_(setup.spec.inputs.back().pixels()),
        padded_width_(round_up(width_, simd_.lanes)),
        padded_keys_(round_up(keys_, simd_.lanes)),
        tiles_(setup.spec.output.pixels(), ceil_div(setup.spec.output.pixels(), kTileQueries)) {
    WorkspaceLayout each;
    for (Index& offset : key_sized_) offset = each.add(padded_keys_ * padded_width_ * kFloatBytes);
    for (Index& offset : query_sized_)
      offset = each.add(kTileQueries * padded_width_ * kFloatBytes);
    for (Index& offset : score_sized_) offset = each.add(kTileQueries * padded_keys_ * kFloatBytes);
    narrowed_offset_ = each.add(kTileQueries * std::max(padded_keys_, padded_width_) * kFloatBytes);
    scratch_ = ThreadScratch(setup.options.threads, setup.spec.output.n * heads_, each, workspace_);
  }

  Needs needs() const override {
    return {.forward_workspace_bytes = workspace_.bytes(),
            .backward_workspace_bytes = workspace_.bytes(),
            .backward_reads_inputs = kAllInputs};
  }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    scratch_.for_each_item(io.workspace, [&](Index item, std::byte* own) {
      const Scratch s = matrices_in(own);
      load_keys(io, item, s);
      pack(s.values, keys_);
      for (Index tile = 0; tile < tiles_.count(); ++tile) {
        const Range queries = tiles_[tile];
        compute_probabilities(io, item, queries, s);
        multiply(queries.size(), keys_, narrowed(s.probabilities, queries.size(), s), s.values,
                 s.result);
        scatter(s.result, queries, output_head(item), io.output);
      }
    });
    setup_.output().clear_padding(io.output);
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    scratch_.for_each_item(io.workspace, [&](Index item, std::byte* own) {
      const Scratch s = matrices_in(own);
      const auto write_gradient = [&](std::size_t which, Matrix from, Range tokens) {
        scatter(from, tokens, input_head(which, item), io.input_gradients[input_of(which)]);
      };
      load_keys(io, item, s);
      transpose(s.values, s.transposed_values);
      pack(s.transposed_values, width_);
      pack(s.keys, keys_);
      for (Index tile = 0; tile < tiles_.count(); ++tile) {
        const Range queries = tiles_[tile];
        const Index count = queries.size();
        compute_probabilities(io, item, queries, s);
        gather(io.output_gradient, output_head(item), queries, s.given);
        multiply(count, width_, narrowed(s.given, count, s), s.transposed_values,
                 s.score_gradients);
        for (Index i = 0; i < count; ++i) {
          simd_.softmax_backward(s.probabilities.from_row(i).data, keys_, scale_,
                                 s.score_gradients.from_row(i).data);
        }
        multiply(count, keys_, narrowed(s.score_gradients, count, s), s.keys, s.result);
        write_gradient(kQueries, s.result, queries);
        for (const Matrix operand : {s.probabilities, s.given, s.score_gradients, s.queries})
          pack(operand, count);
        multiply(keys_, count, s.probabilities.transposed_scalars(), s.given, s.value_gradients,
                 tile > 0);
        multiply(keys_, count, s.score_gradients.transposed_scalars(), s.queries, s.key_gradients,
                 tile > 0);
      }
      write_gradient(kKeys, s.key_gradients, {0, keys_});
      write_gradient(kValues, s.value_gradients, {0, keys_});
    });
    for (std::size_t i = 0; i < io.input_gradients.size(); ++i)
      setup_.input(i).clear_padding(io.input_gradients[i]);
  }

 private:
  struct Scratch {
    Matrix keys, values, key_gradients, value_gradients;  // These have a row for each key.
    Matrix transposed_keys, transposed_values;
    // The rest have a row for each query of a tile.
    Matrix queries, given, result;
    Matrix probabilities, score_gradients;
    float* narrowed;
  };

  Scratch matrices_in(std::byte* own) const {
    const auto narrow = [&](Index offset) { return Matrix{floats_at(own, offset), padded_width_}; };
    const auto wide = [&](Index offset) { return Matrix{floats_at(own, offset), padded_keys_}; };
    return {narrow(key_sized_[0]),   narrow(key_sized_[1]),   narrow(key_sized_[2]),
            narrow(key_sized_[3]),   wide(key_sized_[4]),     wide(key_sized_[5]),
            narrow(query_sized_[0]), narrow(query_sized_[1]), narrow(query_sized_[2]),
            wide(score_sized_[0]),   wide(score_sized_[1]),   floats_at(own, narrowed_offset_)};
  }

  std::size_t input_of(std::size_t which) const {
    return Attention::part(setup_.spec.inputs, which).input;
  }
  Head input_head(std::size_t which, Index item) const {
    const Attention::Part part = Attention::part(setup_.spec.inputs, which);
    return {setup_.input(part.input), item / heads_, part.first_channel + item % heads_ * width_};
  }
  Head output_head(Index item) const {
    return {setup_.output(), item / heads_, item % heads_ * width_};
  }

  void load_keys(const Operands& io, Index item, const Scratch& s) const {
    for (const auto& [which, to] : {std::pair(kKeys, s.keys), std::pair(kValues, s.values)}) {
      gather(io.inputs[input_of(which)], input_head(which, item), {0, keys_}, to);
      std::fill(to.from_row(keys_).data, to.from_row(padded_keys_).data, 0.0F);
    }
    transpose(s.keys, s.transposed_keys);
    pack(s.transposed_keys, width_);
  }

  void compute_probabilities(const Operands& io, Index item, Range queries,
                             const Scratch& s) const {
    gather(io.inputs[0], input_head(kQueries, item), queries, s.queries);
    multiply(queries.size(), width_, narrowed(s.queries, queries.size(), s), s.transposed_keys,
             s.probabilities);
    for (Index i = 0; i < queries.size(); ++i)
      simd_.softmax(s.probabilities.from_row(i).data, keys_, scale_);
  }

  // This prepares a product's left operand, whose steps run along its rows.
  Gemm::Scalars narrowed(Matrix matrix, Index rows, const Scratch& s) const {
    if (simd_.values_per_float() == 1) return matrix.scalars();
    simd_.narrow(matrix.data, simd_.lanes, rows * matrix.row / simd_.lanes, s.narrowed,
                 simd_.pitch);
    return Matrix{s.narrowed, matrix.row / simd_.values_per_float()}.scalars();
  }
  // This prepares, in place, an operand whose steps run down its columns.
  void pack(Matrix matrix, Index rows) const {
    if (simd_.values_per_float() == 1) return;
    simd_.pack_rows(matrix.data, matrix.row, rows, matrix.row / simd_.lanes, matrix.data,
                    matrix.row);
  }

  void multiply(Index rows, Index depth, Gemm::Scalars a, Matrix b, Matrix c,
                bool adds = false) const {
    const Index lanes = simd_.lanes;
    simd_.multiply_stored({rows,
                           c.row / lanes,
                           1,
                           ceil_div(depth, simd_.values_per_float()),
                           a,
                           {b.data, lanes, b.row},
                           {c.data, c.row, lanes},
                           adds});
  }

  void transpose(Matrix from, Matrix to) const {
    for (Index key = 0; key < padded_keys_; key += simd_.lanes) {
      for (Index d = 0; d < padded_width_; d += simd_.lanes)
        simd_.transpose(from.from_row(key).data + d, from.row, to.from_row(d).data + key, to.row);
    }
  }

  // Heads of whole blocks are copied by the vector, and others channel by channel.
  void gather(const float* tensor, const Head& head, Range tokens, Matrix to) const {
    if (width_ == padded_width_) {
      for (Index d = 0; d < width_; d += simd_.lanes)
        simd_.widen(tensor + head.vector_at(d, tokens.begin), simd_.pitch, tokens.size(),
                    to.data + d, to.row);
      return;
    }
    std::fill_n(to.data, tokens.size() * to.row, 0.0F);
    with_stored_type(head.tensor, [&]<class Value>(Value /*zero*/) {
      for (Index d = 0; d < width_; ++d) {
        const Value* from = values_at<Value>(tensor) + head.value_at(d, tokens.begin);
        for (Index i = 0; i < tokens.size(); ++i)
          to.data[i * to.row + d] = widened(from[i * simd_.lanes]);
      }
    });
  }

  void scatter(Matrix from, Range tokens, const Head& head, float* tensor) const {
    if (width_ == padded_width_) {
      for (Index d = 0; d < width_; d += simd_.lanes)
        simd_.narrow(from.data + d, from.row, tokens.size(),
                     tensor + head.vector_at(d, tokens.begin), simd_.pitch);
      return;
    }
    with_stored_type(head.tensor, [&]<class Value>(Value /*zero*/) {
      for (Index d = 0; d < width_; ++d) {
        Value* to = values_at<Value>(tensor) + head.value_at(d, tokens.begin);
        for (Index i = 0; i < tokens.size(); ++i)
          store_value(from.data[i * from.row + d], to[i * simd_.lanes]);
      }
    });
  }

  Setup setup_;
  const Simd& simd_;
  Index heads_;
  float scale_;
  Index width_;  // A head has this many channels.
  Index keys_;
  Index padded_width_;
  Index padded_keys_;
  EvenSplit tiles_;  // These split the queries.
  // These locate the matrices in a thread's scratch.
  std::array<Index, 6> key_sized_{};
  std::array<Index, 3> query_sized_{};
  std::array<Index, 2> score_sized_{};
  Index narrowed_offset_ = 0;
  WorkspaceLayout workspace_;
  ThreadScratch scratch_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Attention& op, const Setup& setup) {
  return std::make_unique<AttentionKernel>(op, setup);
}

}  // namespace trainerd::inline kernels::cpu
