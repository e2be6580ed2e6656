// These kernels work on the flat gradients and state. A thread takes a pack of floats.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"
#include "kernels/fixed_point.h"

namespace trainerd::inline kernels::cuda {
namespace {

using Floats = Pack<float>;
struct alignas(16) Integers {
  std::int64_t values[kLanes];
};

constexpr unsigned kAlignmentPacks = kParameterAlignment / kLanes;

template <class T>
Index packs_in(std::span<T> values) {
  return std::ssize(values) / kLanes;
}

__global__ void add_to_integers(In<Floats> values, float limit, InOut<Integers> totals,
                                ErrorFlag* out_of_range) {
  const unsigned i = thread_index();
  if (i >= values.size) return;
  const Lanes x = load(values[i]);
  Integers total = totals[i];
  FOR_EACH_LANE {
    if (fabsf(x[lane]) <= limit) {
      total.values[lane] += static_cast<std::int64_t>(x[lane] * (1 / kFixedPointUnit));
    } else {
      atomicExch(out_of_range, 1);
    }
  }
  totals[i] = total;
}

__global__ void take_from_integers(InOut<Integers> totals, Out<Floats> values) {
  const unsigned i = thread_index();
  if (i >= values.size) return;
  const Integers total = totals[i];
  Lanes x;
  FOR_EACH_LANE x[lane] = static_cast<float>(total.values[lane]) * kFixedPointUnit;
  store(x, values[i]);
  totals[i] = {};
}

__global__ void raise_if_not_finite(In<Floats> values, ErrorFlag* found) {
  if (thread_index() >= values.size) return;
  const Lanes x = load(values[thread_index()]);
  bool is_finite = true;
  FOR_EACH_LANE is_finite &= fabsf(x[lane]) < INFINITY;
  if (!is_finite) atomicExch(found, 1);
}

// This follows kernels/update.h operation by operation, and returns what to subtract from w.
__device__ float step_of(const Update& u, float g, float& m, float& s) {
  if (u.rule == UpdateRule::sgd) return u.learning_rate * g;
  if (u.rule == UpdateRule::momentum || u.rule == UpdateRule::nesterov) {
    m = u.momentum * m + g;
    return u.learning_rate * (u.rule == UpdateRule::nesterov ? g + u.momentum * m : m);
  }
  s = u.decay * s + (1 - u.decay) * g * g;
  if (u.rule == UpdateRule::rmsprop) {
    m = u.momentum * m + u.learning_rate * g / sqrtf(s + u.epsilon);
    return m;
  }
  m = u.momentum * m + (1 - u.momentum) * g;
  return u.learning_rate * m / (sqrtf(s) + u.epsilon);
}

__global__ void commit_step(const Commit* numbers, In<ParameterKind> parameter_kinds,
                            In<float> rate_scales, In<Floats> sum, InOut<Floats> tensors,
                            InOut<Floats> moments, InOut<Floats> squares) {
  const unsigned i = thread_index();
  if (i >= sum.size) return;
  Commit commit = *numbers;
  commit.update.learning_rate *= rate_scales.at_or(i / kAlignmentPacks, 1);
  const ParameterKind parameter_kind = parameter_kinds[i / kAlignmentPacks];
  const Lanes summed = load(sum[i]);
  Lanes w = load(tensors[i]);
  if (is_learning(parameter_kind)) {
    Lanes m = moments ? load(moments[i]) : Lanes{};
    Lanes s = squares ? load(squares[i]) : Lanes{};
    FOR_EACH_LANE {
      const float g =
          summed[lane] * commit.gradient_factor + commit.weight_decay(parameter_kind) * w[lane];
      w[lane] -= step_of(commit.update, g, m[lane], s[lane]);
    }
    if (moments) store(m, moments[i]);
    if (squares) store(s, squares[i]);
  } else {
    FOR_EACH_LANE w[lane] = commit.updated_statistic(parameter_kind, w[lane], summed[lane]);
  }
  store(w, tensors[i]);
}

__device__ void sum_over_block(float own, Out<double> sums) {
  shared_floats[threadIdx.x] = own;
  __syncthreads();
  if (threadIdx.x > 0) return;
  double total = 0;
  for (unsigned thread = 0; thread < blockDim.x; ++thread) total += shared_floats[thread];
  sums[blockIdx.x] = total;
}

// Each sum has a block.
__global__ void sum_decaying_squares(In<ParameterKind> parameter_kinds, In<Floats> tensors,
                                     Out<double> sums) {
  float own = 0;
  for (unsigned i = thread_index(); i < tensors.size; i += gridDim.x * blockDim.x) {
    if (parameter_kinds[i / kAlignmentPacks] != ParameterKind::learn_with_decay) continue;
    const Lanes w = load(tensors[i]);
    FOR_EACH_LANE own = fmaf(w[lane], w[lane], own);
  }
  sum_over_block(own, sums);
}

// These two have a block for each piece.
__global__ void blend_pieces(In<Blend> pieces, In<float> source, InOut<float> target) {
  const Blend piece = pieces[blockIdx.x];
  for (Index i = piece.range.begin + threadIdx.x; i < piece.range.end; i += blockDim.x) {
    target[i] = piece.of(target[i], source[i]);
  }
}

__global__ void sum_squares_of_pieces(In<Blend> pieces, In<float> values, Out<double> sums) {
  const Range range = pieces[blockIdx.x].range;
  float own = 0;
  for (Index i = range.begin + threadIdx.x; i < range.end; i += blockDim.x)
    own = fmaf(values[i], values[i], own);
  sum_over_block(own, sums);
}

}  // namespace

void add_as_fixed_point(Queue queue, std::span<const float> values, float limit,
                        std::span<std::int64_t> totals, ErrorFlag* out_of_range) {
  const Index packs = packs_in(values);
  launch(queue, add_to_integers, Grid::of(packs), {values.data(), packs}, limit,
         {totals.data(), packs}, out_of_range);
}

void take_from_fixed_point(Queue queue, std::span<std::int64_t> totals, std::span<float> values) {
  const Index packs = packs_in(values);
  launch(queue, take_from_integers, Grid::of(packs), {totals.data(), packs},
         {values.data(), packs});
}

void find_non_finite(Queue queue, std::span<const float> values, ErrorFlag* found) {
  const Index packs = packs_in(values);
  launch(queue, raise_if_not_finite, Grid::of(packs), {values.data(), packs}, found);
}

void commit(Queue queue, const Commit* commit, const StateView& state, std::span<const float> sum) {
  const Index packs = packs_in(sum);
  launch(queue, commit_step, Grid::of(packs), commit,
         {state.parameter_kinds.data(), std::ssize(state.parameter_kinds)},
         {state.rate_scales.data(), std::ssize(state.rate_scales)}, {sum.data(), packs},
         {state.tensors.data(), packs}, {state.moments.data(), packs_in(state.moments)},
         {state.squares.data(), packs_in(state.squares)});
}

void sum_squares(Queue queue, const StateView& state, std::span<double> sums) {
  launch(queue, sum_decaying_squares, {dim3(sums.size()), dim3(kBlockThreads), kBlockThreads},
         {state.parameter_kinds.data(), std::ssize(state.parameter_kinds)},
         {state.tensors.data(), packs_in(state.tensors)}, {sums.data(), std::ssize(sums)});
}

void blend(Queue queue, std::span<const Blend> pieces, std::span<const float> source,
           std::span<float> target) {
  launch(queue, blend_pieces, {dim3(pieces.size()), dim3(kBlockThreads), 0},
         {pieces.data(), std::ssize(pieces)}, {source.data(), std::ssize(source)},
         {target.data(), std::ssize(target)});
}

void sum_piece_squares(Queue queue, std::span<const Blend> pieces, std::span<const float> values,
                       std::span<double> sums) {
  launch(queue, sum_squares_of_pieces, {dim3(pieces.size()), dim3(kBlockThreads), kBlockThreads},
         {pieces.data(), std::ssize(pieces)}, {values.data(), std::ssize(values)},
         {sums.data(), std::ssize(sums)});
}

}  // namespace trainerd::inline kernels::cuda
