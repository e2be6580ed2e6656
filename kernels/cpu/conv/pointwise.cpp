// A 1x1 convolution is a matrix product that works on the blocked tensors without reordering them.

#include "base/parallel.h"
#include "kernels/cpu/conv/filters.h"
#include "kernels/cpu/conv/method.h"

namespace trainerd::inline kernels::cpu {
namespace {

// These size a thread's pieces for the L2 cache.
constexpr Index kMaxPixels = 200;
constexpr Index kMaxWeightBytes = 512 << 10;

class Pointwise final : public ConvPass {
 public:
  Pointwise(const Setup& setup, Direction direction, bool relu)
      : simd_(setup.simd),
        direction_(direction),
        epilogue_(setup, relu),
        from_(is_forward() ? setup.input() : setup.output()),
        to_(is_forward() ? setup.output() : setup.input()),
        filters_(simd_, setup.spec.output.c, setup.spec.inputs[0].c,
                 {simd_.sweeps, 0, Stage::filter}, {simd_.sweeps, 0, Stage::filter}),
        packed_{1, to_.blocks(), from_.shape.c, simd_.lanes},
        pixel_ranges_(from_.shape.pixels(), ceil_div(from_.shape.pixels(), kMaxPixels)),
        panels_(to_.blocks(), ceil_div(to_.blocks(), simd_.panel_vectors)),
        shares_(panels_.count(), ceil_div(packed_.bytes(), kMaxWeightBytes)),
        scratch_(setup.options.threads, shares_.count() * from_.shape.n * pixel_ranges_.count(), {},
                 workspace_) {
    workspace_.add(packed_.bytes());
  }

  void run(const Operands& io) override {
    const Points packed = packed_.placed(io.workspace);
    parallel_for(panels_.count(), [&](Index panel) {
      Points own = packed;
      own.data = packed.at(0, panels_[panel].begin);
      filters_.to_points(io.weight(), direction_, panels_[panel], own);
    });
    const Index lanes = simd_.lanes;
    const Index each = from_.shape.n * pixel_ranges_.count();
    const float* source = is_forward() ? io.inputs[0] : io.output_gradient;
    float* target = is_forward() ? io.output : io.input_gradients[0];
    scratch_.for_each_item(io.workspace, [&](Index item, std::byte* /*own*/) {
      const Range share = shares_[item / each];
      const Index n = item % each / pixel_ranges_.count();
      const Range pixels = pixel_ranges_[item % pixel_ranges_.count()];
      for (Index panel = share.begin; panel < share.end; ++panel) {
        const Range blocks = panels_[panel];
        simd_.multiply(
            {pixels.size(),
             blocks.size(),
             from_.blocks(),
             lanes,
             {source + from_.plane_at(n, 0) + pixels.begin * lanes, lanes, 1, from_.plane_size()},
             {packed.at(0, blocks.begin), packed.block_stride(), lanes, lanes * lanes},
             {target + to_.plane_at(n, blocks.begin) + pixels.begin * lanes, lanes,
              to_.plane_size()},
             false,
             panel + 1 < share.end ? 0 : pixels.size() * lanes,
             blocks.size() * packed.block_stride()});
        for (Index block = blocks.begin; is_forward() && block < blocks.end; ++block)
          epilogue_.apply(io, n, block, pixels);
      }
    });
  }

 private:
  bool is_forward() const { return direction_ == Direction::forward; }

  const Simd& simd_;
  Direction direction_;
  Epilogue epilogue_;
  Blocked from_;
  Blocked to_;
  Filters filters_;
  Points packed_;
  EvenSplit pixel_ranges_;  // These split a sample's pixels.
  EvenSplit panels_;        // These split the result's blocks.
  EvenSplit shares_;  // These split the panels, so that a part's weights stay in the L2 cache.
  ThreadScratch scratch_;
};

// With vectors along the input channels, the product comes out in PyTorch's layout of the weights.
class PointwiseGradient final : public ConvPass {
 public:
  explicit PointwiseGradient(const Setup& setup)
      : simd_(setup.simd),
        input_(setup.input()),
        output_(setup.output()),
        pixel_ranges_(input_.shape.pixels(), ceil_div(input_.shape.pixels(), kMaxPixels)),
        groups_(input_.shape.n,
                ceil_div(input_.shape.n, std::max<Index>(kMaxPixels / input_.shape.pixels(), 1))),
        panels_(input_.blocks(), ceil_div(input_.blocks(), simd_.panel_vectors)),
        shares_(output_.blocks(),
                ceil_div(input_.shape.c * output_.shape.c * kFloatBytes, kMaxWeightBytes / 2)),
        chunks_(groups_.count() * pixel_ranges_.count(),
                PartialSums::chunks_for(setup.options, shares_.count(),
                                        groups_.count() * pixel_ranges_.count() / 2)),
        partials_(chunks_.count(), input_.shape.c * output_.shape.c, workspace_),
        scratch_(setup.options.threads, chunks_.count() * shares_.count(), {}, workspace_) {}

  void run(const Operands& io) override {
    scratch_.for_each_item(io.workspace, [&](Index item, std::byte* /*own*/) {
      const Index chunk = item / shares_.count();
      float* gradient = partials_.of(chunk, io.weight_gradient(), io.workspace);
      for (Index wave = chunks_[chunk].begin; wave < chunks_[chunk].end; ++wave) {
        sum(io, wave, shares_[item % shares_.count()], gradient, wave > chunks_[chunk].begin);
      }
    });
    partials_.add_up(simd_, io.weight_gradient(), io.workspace);
  }

 private:
  void sum(const Operands& io, Index wave, Range share, float* gradient, bool adds) const {
    const Index lanes = simd_.lanes;
    const Range samples = groups_[wave / pixel_ranges_.count()];
    const Range pixels = pixel_ranges_[wave % pixel_ranges_.count()];
    const float* inputs = io.inputs[0] + pixels.begin * lanes;
    const float* outputs = io.output_gradient + pixels.begin * lanes;
    for (Index panel = 0; panel < panels_.count(); ++panel) {
      const Range blocks = panels_[panel];
      for (Index block = share.begin; block < share.end; ++block) {
        simd_.multiply(
            {lanes,
             blocks.size(),
             samples.size(),
             pixels.size(),
             {outputs + output_.plane_at(samples.begin, block), 1, lanes, output_.plane_at(1, 0)},
             {inputs + input_.plane_at(samples.begin, blocks.begin), input_.plane_size(), lanes,
              input_.plane_at(1, 0)},
             {gradient + (block * input_.shape.c + blocks.begin) * lanes, input_.shape.c, lanes},
             adds,
             output_.plane_size(),
             block + 1 < share.end ? 0 : blocks.size() * input_.plane_size()});
      }
    }
  }

  const Simd& simd_;
  Blocked input_;
  Blocked output_;
  // A wave is one range of the pixels of one group of samples.
  EvenSplit pixel_ranges_;
  EvenSplit groups_;
  EvenSplit panels_;  // These split the input's blocks.
  EvenSplit shares_;  // These split the output's blocks.
  EvenSplit chunks_;  // These split the waves.
  PartialSums partials_;
  ThreadScratch scratch_;
};

}  // namespace

ConvPassPtr make_pointwise_pass(const Conv& op, Direction direction, const Setup& setup) {
  const Shape input = setup.spec.inputs[0];
  const Index lanes = setup.simd.lanes;
  if (!op.window.is_pointwise() || op.groups > 1 || input.c % lanes != 0 ||
      op.filters % lanes != 0 || setup.options.precision != Precision::fp32) {
    return nullptr;
  }
  if (direction == Direction::backward_weights) return std::make_unique<PointwiseGradient>(setup);
  return std::make_unique<Pointwise>(setup, direction, op.relu);
}

}  // namespace trainerd::inline kernels::cpu
