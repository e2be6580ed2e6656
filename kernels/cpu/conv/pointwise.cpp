// A 1x1 convolution, like a dense layer on tokens, is a matrix product. A thread copies a tile of
// pixels to its scratch, and multiplies it by one panel of the weights after another. Elementwise
// work on either side is done while the tile is in the cache.

#include <numeric>

#include "base/parallel.h"
#include "kernels/cpu/conv/method.h"
#include "kernels/cpu/conv/pixel_tiles.h"
#include "kernels/cpu/conv/weight_panels.h"
#include "kernels/cpu/onednn.h"

namespace trainerd::inline kernels::cpu {
namespace {

// These size a tile so that one panel's part of it fits the L1 cache. A weight gradient sums over
// the pixels, so there a step is a pixel, or a pair of them in bf16.
constexpr Index kForwardTilePixels = 96;
constexpr Index kBackwardTileSteps = 112;

// This divides the pixels into chunks, and each chunk into tiles, at whole groups of rows.
class PixelSchedule {
 public:
  PixelSchedule(const Simd& simd, Index pixels, Index chunks, Index tile_pixels)
      : pixels_(pixels),
        group_(simd.tile_rows),
        tile_groups_(tile_pixels / group_),
        chunks_(ceil_div(pixels, group_), chunks) {}

  Index chunks() const { return chunks_.count(); }
  Index longest_tile() const { return std::min(tile_groups_, chunks_.longest()) * group_; }

  // This calls visit(a tile's pixels, the next tile's, whether it is the first).
  template <class Visit>
  void for_each_tile(Index chunk, const Visit& visit) const {
    const Range groups = chunks_[chunk];
    const EvenSplit tiles(groups.size(), ceil_div(groups.size(), tile_groups_));
    const auto pixels_of = [&](Index tile) {
      if (tile == tiles.count()) return Range();
      return Range{(groups.begin + tiles[tile].begin) * group_,
                   std::min((groups.begin + tiles[tile].end) * group_, pixels_)};
    };
    for (Index tile = 0; tile < tiles.count(); ++tile)
      visit(pixels_of(tile), pixels_of(tile + 1), tile == 0);
  }

 private:
  Index pixels_;
  Index group_;
  Index tile_groups_;
  EvenSplit chunks_;
};

// Each of a share's panels prefetches its part of the next tile.
Range part_of(Index blocks, Index part, Index parts) {
  return {blocks * part / parts, blocks * (part + 1) / parts};
}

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

  void compute_tile(const Operands& io, Range pixels, Range next, const std::vector<Range>& panels,
                    std::byte* own) const {
    const Index blocks = inputs_.tensor().blocks();
    const Tile tile{floats_at(own), tile_stride_};
    const Tile result{floats_at(own, result_offset_), result_stride_};
    for (Index block = 0; block < blocks; ++block) {
      inputs_.gather(io.inputs[0], pixels, {block, block + 1}, {tile.block(block), 0});
      if (activation_)
        simd_.activate(activation_->kind, tile.block(block), pixels.size(), tile.block(block));
    }
    for (Index i = 0; i < std::ssize(panels); ++i) {
      const Range panel = panels[i];
      simd_.multiply_tile(
          {tile.data,
           tile.stride,
           blocks,
           pixels.size(),
           weights_.panel(panel, io.workspace),
           panel.size(),
           result.data,
           result.stride,
           {outputs_.region(io.output, pixels, panel),
            inputs_.region(io.inputs[0], next, part_of(blocks, i, std::ssize(panels)))}});
      outputs_.scatter(result, pixels, panel, io.output);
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

// One pass gives the gradients of the input, the weights and the bias, so the output's gradient is
// read only once. A thread takes a chunk of the pixels and a share of the input's channels.
class PointwiseBackward final : public ConvPass {
 public:
  PointwiseBackward(const Conv& op, const Setup& setup)
      : simd_(setup.simd),
        activation_(setup.spec.form.input_activation),
        sums_bias_(op.bias && !op.relu),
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
    const Index given_bytes = outputs_.tensor().blocks() * stored_stride_ * kFloatBytes;
    each.add(given_bytes);
    packed_offset_ = simd_.values_per_float() > 1 ? each.add(given_bytes) : 0;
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
        load_given(work, pixels, is_first);
        for (Index i = 0; i < std::ssize(work.panels); ++i)
          compute_panel(work, i, pixels, next, is_first);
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
  struct Tiles {
    Tile given;   // This is the output's gradient.
    Tile packed;  // This is the same, after Simd::pack_pixels.
    Tile input;   // The rest have one panel's blocks.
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
    return {{floats_at(own), stored_stride_},
            {floats_at(own, packed_offset_), stored_stride_},
            {floats_at(own, input_offset_), stored_stride_},
            {floats_at(own, result_offset_), wide_stride_},
            {floats_at(own, slopes_offset_), wide_stride_}};
  }

  void load_given(const Work& work, Range pixels, bool is_first) const {
    for (Index block = 0; block < outputs_.tensor().blocks(); ++block) {
      float* given = work.tiles.given.block(block);
      outputs_.gather(work.io.output_gradient, pixels, {block, block + 1}, {given, 0});
      simd_.pack_pixels(given, pixels.size(), work.tiles.packed.block(block));
      if (work.bias_sums == nullptr) continue;
      const LaneValues sums = simd_.sum_plane(given, pixels.size());
      float* total = work.bias_sums + block * simd_.lanes;
      for (Index lane = 0; lane < simd_.lanes; ++lane)
        total[lane] = (is_first ? 0 : total[lane]) + sums[lane];
    }
  }

  void compute_panel(const Work& work, Index index, Range pixels, Range next, bool is_first) const {
    const Operands& io = work.io;
    const auto& [given, packed, input, result, slopes] = work.tiles;
    const Range panel = work.panels[index];
    const Index count = pixels.size();
    const Index given_blocks = outputs_.tensor().blocks();
    inputs_.gather(io.inputs[0], pixels, panel, input);
    for (Index block = 0; block < panel.size(); ++block) {
      if (activation_)
        simd_.activate_with_slopes(activation_->kind, input.block(block), count,
                                   slopes.block(block));
      simd_.pack_pixels(input.block(block), count, input.block(block));
    }
    const bool is_last = index + 1 == std::ssize(work.panels);
    simd_.correlate_tiles({packed.data,
                           packed.stride,
                           given_blocks,
                           input.data,
                           input.stride,
                           panel.size(),
                           ceil_div(count, simd_.values_per_float()),
                           work.weight_sums + panel.begin * simd_.lanes,
                           row_,
                           !is_first,
                           {inputs_.region(io.input_gradients[0], pixels, panel)}});
    if (io.input_gradients[0] == nullptr) return;
    simd_.multiply_tile({given.data,
                         given.stride,
                         given_blocks,
                         count,
                         weights_.panel(panel, io.workspace),
                         panel.size(),
                         result.data,
                         result.stride,
                         {inputs_.region(io.inputs[0], is_last ? next : pixels,
                                         work.panels[is_last ? 0 : index + 1]),
                          outputs_.region(io.output_gradient, next,
                                          part_of(given_blocks, index, std::ssize(work.panels)))}});
    for (Index block = 0; activation_ && block < panel.size(); ++block)
      simd_.fp32->multiply_planes(result.block(block), slopes.block(block), count,
                                  result.block(block));
    inputs_.scatter(result, pixels, panel, io.input_gradients[0]);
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
ConvPassPtr make_pointwise_backward(const Conv& op, const Setup& setup) {
  return std::make_unique<PointwiseBackward>(op, setup);
}

}  // namespace trainerd::inline kernels::cpu
