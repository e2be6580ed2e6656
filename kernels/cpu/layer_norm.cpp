// Layer norm works on tiles of tokens, each of which stays in the cache for all of its passes.

#include "base/parallel.h"
#include "kernels/cpu/kernels.h"

namespace trainerd::inline kernels::cpu {
namespace {

class LayerNormKernel final : public Kernel {
 public:
  LayerNormKernel(const LayerNorm& op, const Setup& setup)
      : simd_(setup.simd),
        epsilon_(op.epsilon),
        tensor_(setup.output()),
        tiles_(tensor_.shape.pixels(), ceil_div(tensor_.shape.pixels(), kTileTokens)),
        items_(tensor_.shape.n * tiles_.count()) {}

  Needs needs() const override {
    return {.saved_bytes = tensor_.shape.n * tensor_.shape.pixels() * Index{sizeof(TokenMoments)},
            .backward_workspace_bytes = items_ * tensor_.blocks() * Index{sizeof(PlaneSums)},
            .backward_reads_inputs = kFirstInput,
            .recomputes = true};
  }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    parallel_for(items_, [&](Index item) {
      const Place at = place_of(io, item);
      simd_.token_moments(at.tile, epsilon_, io.inputs[0] + at.offset, at.moments);
      normalize(io, at);
    });
  }

  void recompute(const Operands& io, const SliceContext& /*slice*/) override {
    parallel_for(items_, [&](Index item) { normalize(io, place_of(io, item)); });
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    auto* sums = reinterpret_cast<PlaneSums*>(io.workspace);
    parallel_for(items_, [&](Index item) {
      const Place at = place_of(io, item);
      simd_.normalize_tokens_backward(at.tile, at.moments, io.weight(), io.inputs[0] + at.offset,
                                      io.output_gradient + at.offset,
                                      io.input_gradients[0] + at.offset,
                                      sums + item * tensor_.blocks());
    });
    parallel_for(tensor_.blocks(), [&](Index block) {
      std::array<double, kMaxLanes> bias{};
      std::array<double, kMaxLanes> weight{};
      const Range channels = tensor_.channels_of(block);
      for (Index item = 0; item < items_; ++item) {
        const PlaneSums& tile = sums[item * tensor_.blocks() + block];
        for (Index lane = 0; lane < channels.size(); ++lane) {
          bias[lane] += tile.first[lane];
          weight[lane] += tile.second[lane];
        }
      }
      std::copy_n(bias.begin(), channels.size(), io.bias_gradient() + channels.begin);
      std::copy_n(weight.begin(), channels.size(), io.weight_gradient() + channels.begin);
    });
  }

 private:
  struct Place {
    TokenTile tile;
    Index offset;
    TokenMoments* moments;
  };

  Place place_of(const Operands& io, Index item) const {
    const Index n = item / tiles_.count();
    const Range tokens = tiles_[item % tiles_.count()];
    return {{tokens.size(), tensor_.shape.c, tensor_.plane_size()},
            tensor_.plane_at(n, 0) + tokens.begin * tensor_.pitch,
            reinterpret_cast<TokenMoments*>(io.saved) + n * tensor_.shape.pixels() + tokens.begin};
  }

  void normalize(const Operands& io, const Place& at) const {
    simd_.normalize_tokens(at.tile, at.moments, io.weight(), io.bias(), io.inputs[0] + at.offset,
                           io.output + at.offset);
  }

  const Simd& simd_;
  float epsilon_;
  Blocked tensor_;
  EvenSplit tiles_;  // These split a sample's tokens.
  Index items_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const LayerNorm& op, const Setup& setup) {
  return std::make_unique<LayerNormKernel>(op, setup);
}

}  // namespace trainerd::inline kernels::cpu
