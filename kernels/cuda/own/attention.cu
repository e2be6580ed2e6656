// This is attention in the manner of FlashAttention-2 (Dao, 2023). Scores exist for one tile of
// queries and keys at a time, and the backward pass computes them again from one saved number for
// each query. One block owns each tile of a result, so nothing needs an atomic.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/tiles.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

// This locates Q, K, V or the output in its tensor. A gradient lies as its value does.
struct Placement {
  unsigned tokens;
  unsigned row;  // The tensor has this many channels, with its padding.
  unsigned first_channel;
};

struct Heads {
  Placement queries, keys, values, output;
  unsigned count;
  unsigned width;
  float scale;

  // `head` counts the heads of all samples.
  template <class T>
  __device__ StridedMatrix<T> matrix(View<T> tensor, Placement place, unsigned head) const {
    const unsigned start = head / count * place.tokens * place.row + place.first_channel;
    return {tensor, start + head % count * width, place.row, place.tokens, width};
  }
};

// A block's result is one tile of tokens by one tile of a head's channels.
struct OwnTile {
  unsigned head, first_token, first_channel;

  __device__ OwnTile(unsigned tokens, unsigned width) {
    const unsigned across = (width + kTile - 1) / kTile;
    const unsigned down = (tokens + kTile - 1) / kTile;
    head = blockIdx.x / across / down;
    first_token = blockIdx.x / across % down * kTile;
    first_channel = blockIdx.x % across * kTile;
  }

  static Grid grid(Index heads, Index tokens, Index width) {
    return tile_grid(heads * ceil_div(tokens, kTile) * ceil_div(width, kTile));
  }
};

// This is the softmax of a thread's rows, over the keys that it has met so far.
struct RunningSoftmax {
  float largest[kPatch] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
  float own_total[kPatch] = {};  // It covers only this thread's columns.

  // This turns scores into weights, and rescales the earlier sums to the new maximum.
  __device__ void take(Patch& scores, unsigned keys, float scale, Patch& sums) {
    FOR_EACH_IN_PATCH(i) {
      float most = largest[i];
      FOR_EACH_IN_PATCH(j) {
        scores[i][j] = Patch::token_column(j) < keys ? scores[i][j] * scale : -INFINITY;
        most = fmaxf(most, scores[i][j]);
      }
      most = max_across(kPatchesAcross, most);
      const float correction = expf(largest[i] - most);
      largest[i] = most;
      own_total[i] *= correction;
      FOR_EACH_IN_PATCH(j) {
        scores[i][j] = expf(scores[i][j] - most);
        own_total[i] += scores[i][j];
        sums[i][j] *= correction;
      }
    }
  }
};

template <class T>
__global__ void attend(Heads heads, In<T> queries, In<T> keys, In<T> values, Out<T> output,
                       Out<float> log_totals) {
  const OwnTile tile(heads.queries.tokens, heads.width);
  const auto q = heads.matrix(queries, heads.queries, tile.head).from_row(tile.first_token);
  const bool is_busy = Patch::warp_has_any_of(q.rows);
  RunningSoftmax softmax;
  Patch sums{};
  for (unsigned key = 0; key < heads.keys.tokens; key += kTile) {
    const auto k = heads.matrix(keys, heads.keys, tile.head).from_row(key);
    const auto v = heads.matrix(values, heads.values, tile.head).from_row(key);
    Patch weights = dot_rows(q, k);
    if (is_busy) softmax.take(weights, k.rows, heads.scale, sums);
    add_weighted_rows(weights, q.rows, v.from_column(tile.first_channel), sums);
  }
  if (!is_busy) return;
  const bool saves = log_totals && tile.first_channel == 0 && Patch::token_column(0) == 0;
  FOR_EACH_IN_PATCH(i) {
    const float total = sum_across(kPatchesAcross, softmax.own_total[i]);
    FOR_EACH_IN_PATCH(j) sums[i][j] /= total;
    if (!saves || Patch::row(i) >= q.rows) continue;
    log_totals[tile.head * heads.queries.tokens + tile.first_token + Patch::row(i)] =
        softmax.largest[i] + logf(total);
  }
  write_patch(sums, heads.matrix(output, heads.output, tile.head)
                        .from_row(tile.first_token)
                        .from_column(tile.first_channel));
}

// The softmax's gradient needs each query's mean gradient of its probabilities. That mean equals
// the dot product of the query's output and its gradient, which takes no scores.
template <class T>
__global__ void mean_probability_gradients(Heads heads, In<T> output, In<T> gradient,
                                           Out<float> means) {
  if (thread_index() >= means.size) return;
  const unsigned head = thread_index() / heads.output.tokens;
  const unsigned query = thread_index() % heads.output.tokens;
  float sum = 0;
  for (unsigned channel = 0; channel < heads.width; channel += kLanes) {
    const Lanes y = heads.matrix(output, heads.output, head).read(query, channel);
    const Lanes g = heads.matrix(gradient, heads.output, head).read(query, channel);
    FOR_EACH_LANE sum = fmaf(y[lane], g[lane], sum);
  }
  means[thread_index()] = sum;
}

// A block that owns queries goes through all keys, and writes the gradient of Q. A block that owns
// keys goes through all queries with the scores transposed, and writes those of K and V.
template <class T, bool OwnsKeys>
__global__ void attend_backward(Heads heads, In<T> queries, In<T> keys, In<T> values,
                                In<T> gradient, In<float> log_totals, In<float> means,
                                Out<T> own_gradient, Out<T> value_gradient) {
  const Placement own_place = OwnsKeys ? heads.keys : heads.queries;
  const OwnTile tile(own_place.tokens, heads.width);
  const unsigned others = OwnsKeys ? heads.queries.tokens : heads.keys.tokens;
  Patch own_sums{};
  Patch value_sums{};
  for (unsigned other = 0; other < others; other += kTile) {
    const unsigned first_query = OwnsKeys ? other : tile.first_token;
    const unsigned first_key = OwnsKeys ? tile.first_token : other;
    const auto q = heads.matrix(queries, heads.queries, tile.head).from_row(first_query);
    const auto g = heads.matrix(gradient, heads.output, tile.head).from_row(first_query);
    const auto k = heads.matrix(keys, heads.keys, tile.head).from_row(first_key);
    const auto v = heads.matrix(values, heads.values, tile.head).from_row(first_key);
    // Each of these two becomes what its name says in the loop below.
    Patch probabilities = OwnsKeys ? dot_rows(k, q) : dot_rows(q, k);
    Patch score_gradients = OwnsKeys ? dot_rows(v, g) : dot_rows(g, v);
    FOR_EACH_IN_PATCH(i) {
      FOR_EACH_IN_PATCH(j) {
        const unsigned query = OwnsKeys ? Patch::token_column(j) : Patch::row(i);
        const unsigned key = OwnsKeys ? Patch::row(i) : Patch::token_column(j);
        const unsigned saved = tile.head * heads.queries.tokens + first_query + query;
        const bool is_real = query < q.rows && key < k.rows;
        const float p = is_real ? expf(probabilities[i][j] * heads.scale - log_totals[saved]) : 0;
        probabilities[i][j] = p;
        score_gradients[i][j] =
            is_real ? heads.scale * p * (score_gradients[i][j] - means[saved]) : 0;
      }
    }
    if constexpr (OwnsKeys) {
      add_weighted_rows(score_gradients, k.rows, q.from_column(tile.first_channel), own_sums);
      add_weighted_rows(probabilities, k.rows, g.from_column(tile.first_channel), value_sums);
    } else {
      add_weighted_rows(score_gradients, q.rows, k.from_column(tile.first_channel), own_sums);
    }
  }
  const auto write = [&](const Patch& sums, Out<T> tensor, Placement place) {
    write_patch(sums, heads.matrix(tensor, place, tile.head)
                          .from_row(tile.first_token)
                          .from_column(tile.first_channel));
  };
  write(own_sums, own_gradient, own_place);
  if constexpr (OwnsKeys) write(value_sums, value_gradient, heads.values);
}

template <class T>
class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Attention& op, const KernelSpec& spec, Queue queue)
      : queue_(queue),
        spec_(spec),
        heads_{placement_of(kQueries),          placement_of(kKeys),
               placement_of(kValues),           placement_in(spec.output, 0),
               static_cast<unsigned>(op.heads), static_cast<unsigned>(spec.output.c / op.heads),
               op.scale_for(spec.output)},
        saved_floats_(spec.training ? spec.output.n * op.heads * spec.output.pixels() : 0) {}

  Needs needs() const override {
    return {.saved_bytes = saved_floats_ * kFloatBytes,
            .backward_workspace_bytes = saved_floats_ * kFloatBytes,
            .backward_reads_inputs = kAllInputs,
            .backward_reads_output = true};
  }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    clear_if_padded(spec_.output, io.output);
    launch(queue_, attend<T>, grid_for(heads_.queries), heads_, input(io, kQueries),
           input(io, kKeys), input(io, kValues), {io.output, size_of(spec_.output)},
           {io.saved, saved_floats_});
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    for (std::size_t i = 0; i < spec_.inputs.size(); ++i) {
      clear_if_padded(spec_.inputs[i], io.input_gradients[i]);
    }
    const In<T> gradient(io.output_gradient, size_of(spec_.output));
    launch(queue_, mean_probability_gradients<T>, Grid::of(saved_floats_), heads_,
           {io.output, gradient.size}, gradient, {io.workspace, saved_floats_});
    const auto run = [&](auto kernel, Placement own, Out<T> own_gradient, Out<T> value_gradient) {
      launch(queue_, kernel, grid_for(own), heads_, input(io, kQueries), input(io, kKeys),
             input(io, kValues), gradient, {io.saved, saved_floats_}, {io.workspace, saved_floats_},
             own_gradient, value_gradient);
    };
    run(attend_backward<T, false>, heads_.queries, gradient_of(io, kQueries), {});
    run(attend_backward<T, true>, heads_.keys, gradient_of(io, kKeys), gradient_of(io, kValues));
  }

 private:
  enum Which : std::size_t { kQueries, kKeys, kValues };

  static Index size_of(Shape shape) { return Nhwc{shape}.packs() * kLanes; }
  static Placement placement_in(Shape shape, Index first_channel) {
    return {static_cast<unsigned>(shape.pixels()), static_cast<unsigned>(Nhwc{shape}.channels()),
            static_cast<unsigned>(first_channel)};
  }
  Placement placement_of(Which which) const {
    const Attention::Part part = Attention::part(spec_.inputs, which);
    return placement_in(spec_.inputs[part.input], part.first_channel);
  }
  In<T> input(const Operands& io, Which which) const {
    const std::size_t i = Attention::part(spec_.inputs, which).input;
    return {io.inputs[i], size_of(spec_.inputs[i])};
  }
  Out<T> gradient_of(const Operands& io, Which which) const {
    const std::size_t i = Attention::part(spec_.inputs, which).input;
    return {io.input_gradients[i], size_of(spec_.inputs[i])};
  }
  Grid grid_for(Placement own) const {
    return OwnTile::grid(spec_.output.n * heads_.count, own.tokens, heads_.width);
  }
  // The padding belongs to no head, so no block writes it.
  void clear_if_padded(Shape shape, float* tensor) const {
    if (shape.c % kLanes != 0) clear_tensor(queue_, {shape}, tensor);
  }

  Queue queue_;
  KernelSpec spec_;
  Heads heads_;
  Index saved_floats_;  // Each query of each head has one.
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Attention& op, const KernelSpec& spec, Queue queue) {
  return make_typed<AttentionKernel>(op, spec, queue);
}

}  // namespace trainerd::inline kernels::cuda
