// A 1x1 convolution, like a dense layer on tokens, is a matrix product. A thread takes a tile of
// pixels, and multiplies it by one panel of the weights after another. Elementwise
// work on either side is done while the tile is in the cache.

#include "kernels/cpu/conv/method.h"
#include "kernels/cpu/conv/pixel_schedule.h"
#include "kernels/cpu/conv/pixel_tiles.h"
#include "kernels/cpu/conv/weight_panels.h"
#include "kernels/cpu/onednn.h"

namespace trainerd::inline kernels::cpu {
namespace {

// With this many pixels, one panel's part of a tile fits the L1 cache.
constexpr Index kForwardTilePixels = 96;

class PointwiseForward final : public ConvPass {
 public:
  PointwiseForward(const Conv& op, const Setup& setup)
      : simd_(setup.simd),
        activation_(setup.spec.form.input_activation),
        epilogue_(setup, op.relu),
        inputs_(simd_, setup.spec.inputs[0], op.window, setup.spec.output),
        outputs_(simd_, setup.spec.output, {}, setup.spec.output),
        schedule_(simd_, outputs_.count(), chunks_for(setup.options.threads), kForwardTilePixels),
        weights_(setup, Direction::forward, ceil_div(setup.options.threads, schedule_.chunks()),
                 workspace_),
        tile_stride_(Tile::stride_for(schedule_.longest_tile(), simd_.pitch)),
        result_stride_(Tile::stride_for(schedule_.longest_tile(), simd_.lanes)) {
    WorkspaceLayout each;
    each.add(inputs_.tensor().blocks() * tile_stride_ * kFloatBytes);
    result_offset_ = each.add(kPanelBlocks * result_stride_ * kFloatBytes);
    scratch_ = {setup.options.threads, schedule_.chunks() * weights_.shares(), each, workspace_};
  }

  void run(const Operands& io) override {
    weights_.pack(io.weight(), io.workspace);
    scratch_.for_each_item(io.workspace, [&](Index item, std::byte* own) {
      schedule_.for_each_tile(
          item / weights_.shares(), [&](Range pixels, Range next, bool /*is_first*/) {
            compute_tile(io, pixels, next, weights_.of_share(item % weights_.shares()), own);
          });
    });
  }

 private:
  // Several chunks for each thread even out the threads' speeds. A chunk of few pixels would spend
  // its time on reading the weights, so such a layer is divided by its filters instead.
  Index chunks_for(Index threads) const {
    constexpr Index kFewestPixels = 48;
    constexpr Index kAmplePixels = 384;
    const Index pixels = outputs_.count();
    return std::min(threads * std::clamp<Index>(pixels / (threads * kAmplePixels), 1, 4),
                    ceil_div(pixels, kFewestPixels));
  }

  Tile load_input(const Operands& io, Range pixels, Tile scratch) const {
    const Index blocks = inputs_.tensor().blocks();
    if (const auto view = inputs_.view(io.inputs[0], pixels, {0, blocks}); view && !activation_)
      return *view;
    for (Index block = 0; block < blocks; ++block) {
      float* values = scratch.block(block);
      inputs_.gather(io.inputs[0], pixels, {block, block + 1}, {values, 0});
      if (activation_) simd_.activate(activation_->kind, values, pixels.size(), values);
    }
    return scratch;
  }

  void compute_tile(const Operands& io, Range pixels, Range next, const std::vector<Range>& panels,
                    std::byte* own) const {
    const Index blocks = inputs_.tensor().blocks();
    const Tile tile = load_input(io, pixels, {floats_at(own), tile_stride_});
    const float* residual = io.inputs.size() > 1 ? io.inputs[1] : nullptr;
    for (Index i = 0; i < std::ssize(panels); ++i) {
      const Range panel = panels[i];
      const std::optional<Tile> view = outputs_.view(io.output, pixels, panel);
      const Tile result = view.value_or(Tile{floats_at(own, result_offset_), result_stride_});
      simd_.multiply_tile(
          {tile.data,
           tile.stride,
           blocks,
           pixels.size(),
           weights_.panel(panel, io.workspace),
           panel.size(),
           result.data,
           result.stride,
           {outputs_.region(io.output, pixels, panel), outputs_.region(residual, pixels, panel),
            inputs_.region(io.inputs[0], next, part_of(blocks, i, std::ssize(panels)))}});
      if (!view) outputs_.scatter(result, pixels, panel, io.output);
      outputs_.for_each_run(pixels, [&](const PixelTiles::Run& run) {
        for (Index block = panel.begin; block < panel.end; ++block)
          epilogue_.apply(io, run.sample, block, run.pixels);
      });
    }
  }

  const Simd& simd_;
  std::optional<Activation> activation_;
  Epilogue epilogue_;
  PixelTiles inputs_;
  PixelTiles outputs_;
  PixelSchedule schedule_;
  WeightPanels weights_;
  Index tile_stride_;
  Index result_stride_;
  Index result_offset_ = 0;
  ThreadScratch scratch_;
};

}  // namespace

// oneDNN's kernels for AMX have several times the peak of ours.
bool is_pointwise(const Conv& op, const Setup& setup) {
  const auto& [down, across] = op.window;
  return op.window.cells() == 1 && op.groups == 1 && !is_first_layer(op, setup) &&
         down.pad_before + down.pad_after + across.pad_before + across.pad_after == 0 &&
         !(setup.input().is_bf16() && has_amx());
}

ConvPassPtr make_pointwise_forward(const Conv& op, const Setup& setup) {
  return std::make_unique<PointwiseForward>(op, setup);
}

}  // namespace trainerd::inline kernels::cpu
