// This is the backward pass of a 1x1 convolution. See pointwise.cpp for the forward pass.

#include <numeric>

#include "base/parallel.h"
#include "kernels/cpu/conv/method.h"
#include "kernels/cpu/conv/pixel_schedule.h"
#include "kernels/cpu/conv/pixel_tiles.h"
#include "kernels/cpu/conv/weight_panels.h"

namespace trainerd::inline kernels::cpu {
namespace {

// With this many steps, one panel's part of a tile fits the L1 cache. A weight gradient sums over
// the pixels, so a step is a pixel, or a pair of them in bf16.
constexpr Index kBackwardTileSteps = 112;

// One pass gives the gradients of the input, the weights and the bias, so the output's gradient is
// read only once. A thread takes a chunk of the pixels and a share of the input's channels.
class PointwiseBackward final : public ConvPass {
 public:
  PointwiseBackward(const Conv& op, const Setup& setup)
      : simd_(setup.simd),
        activation_(setup.spec.form.input_activation),
        sums_bias_(op.bias && pointwise_sums_bias(op)),
        inputs_(simd_, setup.spec.inputs[0], op.window, setup.spec.output),
        outputs_(simd_, setup.spec.output, {}, setup.spec.output),
        row_(inputs_.tensor().padded_channels()),
        filters_(outputs_.tensor().padded_channels()),
        schedule_(simd_, outputs_.count(), chunks_for(setup.options),
                  kBackwardTileSteps * simd_.values_per_float()),
        weights_(setup, Direction::backward_data,
                 setup.options.threads / std::gcd<Index>(setup.options.threads, schedule_.chunks()),
                 workspace_),
        is_padded_(row_ != inputs_.tensor().shape.c || filters_ != outputs_.tensor().shape.c),
        padded_offset_(workspace_.add(is_padded_ ? filters_ * row_ * kFloatBytes : 0)),
        partial_weights_(schedule_.chunks(), filters_ * row_, workspace_),
        bias_offset_(workspace_.add(filters_ * kFloatBytes)),
        partial_biases_(schedule_.chunks(), filters_, workspace_),
        stored_stride_(Tile::stride_for(schedule_.longest_tile(), simd_.pitch)),
        wide_stride_(Tile::stride_for(schedule_.longest_tile(), simd_.lanes)) {
    WorkspaceLayout each;
    const Index gradient_bytes = outputs_.tensor().blocks() * stored_stride_ * kFloatBytes;
    each.add(gradient_bytes);
    packed_offset_ = simd_.values_per_float() > 1 ? each.add(gradient_bytes) : 0;
    input_offset_ = each.add(kPanelBlocks * stored_stride_ * kFloatBytes);
    result_offset_ = each.add(kPanelBlocks * wide_stride_ * kFloatBytes);
    slopes_offset_ = each.add(activation_ ? kPanelBlocks * wide_stride_ * kFloatBytes : 0);
    scratch_ = {setup.options.threads, schedule_.chunks() * weights_.shares(), each, workspace_};
  }

  void run(const Operands& io) override {
    float* input_gradient = io.input_gradients[0];
    if (input_gradient != nullptr) weights_.pack(io.weight(), io.workspace);
    if (input_gradient != nullptr && inputs_.skips_pixels()) {
      parallel_pieces(inputs_.tensor().size(),
                      [&](Range r) { std::fill_n(input_gradient + r.begin, r.size(), 0.0F); });
    }
    float* weight_total =
        is_padded_ ? floats_at(io.workspace, padded_offset_) : io.weight_gradient();
    float* bias_total = floats_at(io.workspace, bias_offset_);
    scratch_.for_each_item(io.workspace, [&](Index item, std::byte* own) {
      const Index chunk = item / weights_.shares();
      const Index share = item % weights_.shares();
      const Work work{
          io, weights_.of_share(share), tiles_in(own),
          partial_weights_.of(chunk, weight_total, io.workspace),
          sums_bias_ && share == 0 ? partial_biases_.of(chunk, bias_total, io.workspace) : nullptr};
      schedule_.for_each_tile(chunk, [&](Range pixels, Range next, bool is_first) {
        const OutputGradient gradient = load_output_gradient(work, pixels, is_first);
        for (Index i = 0; i < std::ssize(work.panels); ++i)
          compute_panel(work, gradient, i, pixels, next, is_first);
      });
    });
    partial_weights_.add_up(simd_, weight_total, io.workspace);
    const Index filters = outputs_.tensor().shape.c;
    const Index channels = inputs_.tensor().shape.c;
    for (Index filter = 0; is_padded_ && filter < filters; ++filter)
      std::copy_n(weight_total + filter * row_, channels, io.weight_gradient() + filter * channels);
    if (!sums_bias_) return;
    partial_biases_.add_up(simd_, bias_total, io.workspace);
    std::copy_n(bias_total, filters, io.bias_gradient());
  }

 private:
  struct OutputGradient {
    Tile plain;   // The input's gradient is computed from this tile.
    Tile packed;  // The weights' gradient needs the same values after Simd::pack_pixels.
  };
  struct Tiles {
    OutputGradient output_gradient;
    Tile input;  // This tile and the next two hold the channels of one panel.
    Tile result;
    Tile slopes;
  };
  struct Work {
    const Operands& io;
    const std::vector<Range>& panels;
    Tiles tiles;
    float* weight_sums;
    float* bias_sums;  // It is null unless this thread sums the bias's gradient.
  };

  // Each chunk costs a partial sum of the weights, and each share costs a copy of the output's
  // gradient. This balances the two. Only the chunks affect the rounding.
  Index chunks_for(const CpuOptions& options) const {
    constexpr Index kPassesOverPartialSums = 3;
    const Index threads = planned_threads(options);
    const Index panels = ceil_div(inputs_.tensor().blocks(), kPanelBlocks);
    Index chunks = 1;
    for (Index more = 2; more <= threads; ++more) {
      const bool is_cheaper =
          kPassesOverPartialSums * row_ * more * more <= threads * outputs_.count();
      if (threads % more == 0 && (is_cheaper || chunks * panels < threads)) chunks = more;
    }
    return chunks;
  }

  Tiles tiles_in(std::byte* own) const {
    return {{{floats_at(own), stored_stride_}, {floats_at(own, packed_offset_), stored_stride_}},
            {floats_at(own, input_offset_), stored_stride_},
            {floats_at(own, result_offset_), wide_stride_},
            {floats_at(own, slopes_offset_), wide_stride_}};
  }

  // This also adds the tile's part to the bias's gradient.
  OutputGradient load_output_gradient(const Work& work, Range pixels, bool is_first) const {
    const Index blocks = outputs_.tensor().blocks();
    const std::optional<Tile> view = outputs_.view(work.io.output_gradient, pixels, {0, blocks});
    const OutputGradient gradient =
        view ? OutputGradient{*view, *view} : work.tiles.output_gradient;
    for (Index block = 0; block < blocks; ++block) {
      float* values = gradient.plain.block(block);
      if (!view) {
        outputs_.gather(work.io.output_gradient, pixels, {block, block + 1}, {values, 0});
        simd_.pack_pixels(values, pixels.size(), gradient.packed.block(block));
      }
      if (work.bias_sums == nullptr) continue;
      const LaneValues sums = simd_.sum_plane(values, pixels.size());
      float* total = work.bias_sums + block * simd_.lanes;
      for (Index lane = 0; lane < simd_.lanes; ++lane)
        total[lane] = (is_first ? 0 : total[lane]) + sums[lane];
    }
    return gradient;
  }

  Tile load_input(const Work& work, Range pixels, Range panel) const {
    if (const auto view = inputs_.view(work.io.inputs[0], pixels, panel); view && !activation_)
      return *view;
    const Tile input = work.tiles.input;
    inputs_.gather(work.io.inputs[0], pixels, panel, input);
    for (Index block = 0; block < panel.size(); ++block) {
      if (activation_)
        simd_.activate_with_slopes(activation_->kind, input.block(block), pixels.size(),
                                   work.tiles.slopes.block(block));
      simd_.pack_pixels(input.block(block), pixels.size(), input.block(block));
    }
    return input;
  }

  void compute_panel(const Work& work, const OutputGradient& gradient, Index index, Range pixels,
                     Range next, bool is_first) const {
    const Operands& io = work.io;
    const Range panel = work.panels[index];
    const Index count = pixels.size();
    const Index filter_blocks = outputs_.tensor().blocks();
    const Tile input = load_input(work, pixels, panel);
    const bool is_last = index + 1 == std::ssize(work.panels);
    simd_.correlate_tiles({gradient.packed.data,
                           gradient.packed.stride,
                           filter_blocks,
                           input.data,
                           input.stride,
                           panel.size(),
                           ceil_div(count, simd_.values_per_float()),
                           work.weight_sums + panel.begin * simd_.lanes,
                           row_,
                           !is_first,
                           {inputs_.region(io.input_gradients[0], pixels, panel)}});
    if (io.input_gradients[0] == nullptr) return;
    const std::optional<Tile> view = inputs_.view(io.input_gradients[0], pixels, panel);
    const Tile result = view.value_or(work.tiles.result);
    simd_.multiply_tile(
        {gradient.plain.data,
         gradient.plain.stride,
         filter_blocks,
         count,
         weights_.panel(panel, io.workspace),
         panel.size(),
         result.data,
         result.stride,
         {inputs_.region(io.inputs[0], is_last ? next : pixels,
                         work.panels[is_last ? 0 : index + 1]),
          outputs_.region(io.output_gradient, next,
                          part_of(filter_blocks, index, std::ssize(work.panels)))}});
    for (Index block = 0; activation_ && block < panel.size(); ++block)
      simd_.fp32->multiply_planes(result.block(block), work.tiles.slopes.block(block), count,
                                  result.block(block));
    if (!view) inputs_.scatter(result, pixels, panel, io.input_gradients[0]);
  }

  const Simd& simd_;
  std::optional<Activation> activation_;
  bool sums_bias_;
  PixelTiles inputs_;
  PixelTiles outputs_;
  Index row_;  // The weights' gradient is summed with its channels and filters padded to these.
  Index filters_;
  PixelSchedule schedule_;
  WeightPanels weights_;
  bool is_padded_;
  Index padded_offset_;
  PartialSums partial_weights_;
  Index bias_offset_;
  PartialSums partial_biases_;
  Index stored_stride_;
  Index wide_stride_;
  Index packed_offset_ = 0;
  Index input_offset_ = 0;
  Index result_offset_ = 0;
  Index slopes_offset_ = 0;
  ThreadScratch scratch_;
};

}  // namespace

ConvPassPtr make_pointwise_backward(const Conv& op, const Setup& setup) {
  return std::make_unique<PointwiseBackward>(op, setup);
}

}  // namespace trainerd::inline kernels::cpu
