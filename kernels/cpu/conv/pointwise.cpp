// A 1x1 convolution is a matrix product on the blocked tensors as they lie.

#include "base/parallel.h"
#include "kernels/cpu/conv/filters.h"
#include "kernels/cpu/conv/method.h"
#include "kernels/cpu/scratch.h"

namespace trainerd::cpu {
namespace {

// These size a thread's pieces for the L2 cache.
constexpr Index kMostPixels = 200;
constexpr Index kMostWeightBytes = 512 << 10;

class Pointwise final : public ConvPass {
 public:
  Pointwise(const Setup& setup, Sense sense, bool relu)
      : simd_(setup.simd),
        sense_(sense),
        epilogue_(setup, relu),
        from_(is_forward() ? setup.input() : setup.output()),
        to_(is_forward() ? setup.output() : setup.input()),
        filters_(simd_, setup.spec.output.c, setup.spec.inputs[0].c,
                 {simd_.sweeps, 0, Stage::filter}, {simd_.sweeps, 0, Stage::filter}),
        packed_{1, to_.blocks(), from_.shape.c, simd_.lanes},
        stretches_(from_.shape.pixels(), ceil_div(from_.shape.pixels(), kMostPixels)),
        panels_(to_.blocks(), ceil_div(to_.blocks(), simd_.panel_vectors)),
        shares_(panels_.count(), ceil_div(packed_.bytes(), kMostWeightBytes)),
        scratch_(setup.options.threads, shares_.count() * from_.shape.n * stretches_.count(), {},
                 workspace_) {
    workspace_.add(packed_.bytes());
  }

  Index workspace_bytes() const override { return workspace_.bytes(); }

  void run(const Operands& at) override {
    const Points packed = packed_.placed(at.workspace);
    parallel_for(panels_.count(), [&](Index panel) {
      Points own = packed;
      own.data = packed.at(0, panels_[panel].begin);
      filters_.to_points(at.weight, sense_, panels_[panel], own);
    });
    const Index lanes = simd_.lanes;
    const Index each = from_.shape.n * stretches_.count();
    const float* source = is_forward() ? at.inputs[0] : at.output_gradient;
    float* target = is_forward() ? at.output : at.input_gradients[0];
    scratch_.for_each_item(at.workspace, [&](Index item, std::byte* /*own*/) {
      const Range share = shares_[item / each];
      const Index n = item % each / stretches_.count();
      const Range pixels = stretches_[item % stretches_.count()];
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
          epilogue_.apply(at, n, block, pixels);
      }
    });
  }

 private:
  bool is_forward() const { return sense_ == Sense::forward; }

  const Simd& simd_;
  Sense sense_;
  Epilogue epilogue_;
  Blocked from_;
  Blocked to_;
  Filters filters_;
  Points packed_;
  EvenCut stretches_;  // Of a sample's pixels.
  EvenCut panels_;     // Of the result's blocks.
  EvenCut shares_;     // Of the panels, so that their weights stay in the L2 cache.
  Regions workspace_;
  Scratch scratch_;
};

// With vectors along the channels, the product's rows are the canonical weights' own.
class PointwiseGradient final : public ConvPass {
 public:
  explicit PointwiseGradient(const Setup& setup)
      : simd_(setup.simd),
        input_(setup.input()),
        output_(setup.output()),
        stretches_(input_.shape.pixels(), ceil_div(input_.shape.pixels(), kMostPixels)),
        groups_(input_.shape.n,
                ceil_div(input_.shape.n, std::max<Index>(kMostPixels / input_.shape.pixels(), 1))),
        panels_(input_.blocks(), ceil_div(input_.blocks(), simd_.panel_vectors)),
        shares_(output_.blocks(),
                ceil_div(input_.shape.c * output_.shape.c * kFloatBytes, kMostWeightBytes / 2)),
        chunks_(groups_.count() * stretches_.count(),
                PartialSums::chunks_for(setup.options, shares_.count(),
                                        groups_.count() * stretches_.count() / 2)),
        partials_(chunks_.count(), input_.shape.c * output_.shape.c, workspace_),
        scratch_(setup.options.threads, chunks_.count() * shares_.count(), {}, workspace_) {}

  Index workspace_bytes() const override { return workspace_.bytes(); }

  void run(const Operands& at) override {
    scratch_.for_each_item(at.workspace, [&](Index item, std::byte* /*own*/) {
      const Index chunk = item / shares_.count();
      float* gradient = partials_.of(chunk, at.weight_gradient, at.workspace);
      for (Index wave = chunks_[chunk].begin; wave < chunks_[chunk].end; ++wave) {
        sum(at, wave, shares_[item % shares_.count()], gradient, wave > chunks_[chunk].begin);
      }
    });
    partials_.add_up(simd_, at.weight_gradient, at.workspace);
  }

 private:
  void sum(const Operands& at, Index wave, Range share, float* gradient, bool adds) const {
    const Index lanes = simd_.lanes;
    const Range samples = groups_[wave / stretches_.count()];
    const Range pixels = stretches_[wave % stretches_.count()];
    const float* inputs = at.inputs[0] + pixels.begin * lanes;
    const float* outputs = at.output_gradient + pixels.begin * lanes;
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
  // A wave is a stretch of the pixels of a group of samples.
  EvenCut stretches_;
  EvenCut groups_;
  EvenCut panels_;  // Of the input's blocks.
  EvenCut shares_;  // Of the output's blocks.
  EvenCut chunks_;  // Of the waves.
  Regions workspace_;
  PartialSums partials_;
  Scratch scratch_;
};

}  // namespace

OwnedPass make_pointwise_pass(const Conv& op, Direction direction, const Setup& setup) {
  const Shape input = setup.spec.inputs[0];
  const Index lanes = setup.simd.lanes;
  const auto is_plain = [](Slide slide) {
    return slide.size * slide.stride + slide.pad_before + slide.pad_after == 1;
  };
  if (!is_plain(op.window.rows) || !is_plain(op.window.columns) || op.groups > 1 ||
      input.c % lanes != 0 || op.filters % lanes != 0 ||
      setup.options.precision != Precision::fp32) {
    return nullptr;
  }
  if (direction == Direction::backward_weights) return std::make_unique<PointwiseGradient>(setup);
  return std::make_unique<Pointwise>(
      setup, direction == Direction::forward ? Sense::forward : Sense::backward, op.relu);
}

}  // namespace trainerd::cpu
