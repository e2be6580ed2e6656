// Winograd's method transforms tiles and filters, multiplies them, and transforms the products
// back. It multiplies less often than a direct convolution. schemes.h has the mathematics.
#include "base/parallel.h"
#include "kernels/cpu/conv/filters.h"
#include "kernels/cpu/conv/method.h"
#include "kernels/cpu/onednn.h"

namespace trainerd::inline kernels::cpu {
namespace {

// These size a thread's pieces for an L2 cache of 0.5 to 2 MiB.
constexpr Index kGroupTiles = 48;
constexpr Index kMaxWaveTiles = 200;
constexpr Index kShareChannels = 128;
// A chunk costs a pass over the weights' points, which fewer tiles would not repay.
constexpr Index kFewestChunkTiles = 128;

// An Axis applies a scheme along the rows or the columns of a layer.
struct Axis {
  Index scheme;
  WindowAxis axis;
  Index inputs;
  Index outputs;

  Index tile_outputs() const { return kSchemes[scheme].outputs; }
  Index tile_inputs() const { return tile_outputs() * axis.stride; }
  Index points() const { return algorithm_of(kSchemes[scheme], Direction::forward).input.rows; }
  Index tiles() const { return ceil_div(outputs, tile_outputs()); }

  TileAxis tile_axis(const Sweeps& sweeps, Stage stage) const {
    const Transform transform(sweeps, scheme, stage);
    if (stage == Stage::input) return {transform, tiles(), tile_inputs(), -axis.pad_before};
    if (stage == Stage::output || stage == Stage::output_gradient)
      return {transform, tiles(), tile_outputs(), 0};
    // Backward, tiles start at the last window that starts in the padding or right after it.
    const Index first = axis.pad_before / axis.stride;
    const Index count = ceil_div(inputs - axis.start(first), tile_inputs());
    if (stage == Stage::backward_output)
      return {transform, count, tile_inputs(), axis.start(first)};
    return {transform, count, tile_outputs(), first + 1 - reach_of(kSchemes[scheme])};
  }
};

struct Layer {
  Setup setup;
  Axis down;
  Axis across;
  const Simd& products;  // The points are multiplied in this table's precision.

  Index points() const { return down.points() * across.points(); }
  Tiles tiles(const Blocked& tensor, Stage stage) const {
    return {tensor, down.tile_axis(setup.simd.tensor_sweeps, stage),
            across.tile_axis(setup.simd.sweeps, stage)};
  }
  Filters filters(Stage stage) const {
    return {setup.simd,
            setup.spec.output.c,
            setup.spec.inputs[0].c,
            {setup.simd.sweeps, down.scheme, stage},
            {setup.simd.sweeps, across.scheme, stage}};
  }
};

// This is the forward pass or the input gradient. Of the tiles and the filters, the smaller set is
// transformed whole. The other passes through a thread's cache piece by piece, as do the products.
class WinogradPass final : public ConvPass {
 public:
  WinogradPass(const Layer& layer, Direction direction, bool relu)
      : simd_(layer.products),
        direction_(direction),
        epilogue_(layer.setup, relu),
        from_(is_forward() ? layer.tiles(layer.setup.input(), Stage::input)
                           : layer.tiles(layer.setup.output(), Stage::backward_input)),
        to_(is_forward() ? layer.tiles(layer.setup.output(), Stage::output)
                         : layer.tiles(layer.setup.input(), Stage::backward_output)),
        filters_(layer.filters(is_forward() ? Stage::filter : Stage::backward_filter)),
        streams_tiles_(from_.count() > to_.blocks() * simd_.lanes) {
    const Index lanes = simd_.lanes;
    const int threads = layer.setup.options.threads;
    const Index group = from_.blocks() * lanes <= 64 ? kGroupTiles / 2 : kGroupTiles;
    const Index groups = ceil_div(from_.count(), group);
    const Index panels = ceil_div(to_.blocks(), simd_.panel_vectors);
    groups_ = {from_.count(), streams_tiles_ ? round_up(groups, threads) : groups};
    panels_ = {to_.blocks(), streams_tiles_
                                 ? panels
                                 : std::min(round_up(panels, threads), ceil_div(to_.blocks(), 2))};
    parts_ = {groups_.count(), ceil_div(threads, panels_.count())};

    tile_points_ = {layer.points(), from_.blocks(),
                    streams_tiles_ ? groups_.longest() : from_.count(), lanes};
    filter_points_ = {layer.points(), panels_.longest(), from_.blocks() * lanes, lanes};
    products_ = {layer.points(), panels_.longest(), groups_.longest(), lanes};
    workspace_.add(streams_tiles_ ? panels_.count() * filter_points_.bytes()
                                  : tile_points_.bytes());
    WorkspaceLayout each;
    each.add(streams_tiles_ ? tile_points_.bytes() : filter_points_.bytes());
    products_offset_ = each.add(products_.bytes());
    scratch_ = {threads, streams_tiles_ ? groups_.count() : panels_.count() * parts_.count(), each,
                workspace_};
  }

  void run(const Operands& io) override { streams_tiles_ ? stream_tiles(io) : stream_filters(io); }

 private:
  bool is_forward() const { return direction_ == Direction::forward; }
  const float* source(const Operands& io) const {
    return is_forward() ? io.inputs[0] : io.output_gradient;
  }

  void stream_tiles(const Operands& io) const {
    const auto filters_of = [&](Index panel) {
      return filter_points_.placed(io.workspace + panel * filter_points_.bytes());
    };
    parallel_for(panels_.count(), [&](Index panel) {
      filters_.to_points(io.weight(), direction_, panels_[panel], filters_of(panel));
      filters_of(panel).pack_rows(simd_, panels_[panel].size(), filter_points_.rows);
    });
    scratch_.for_each_item(io.workspace, [&](Index group, std::byte* own) {
      const Points tiles = tile_points_.placed(own);
      from_.to_points(source(io), groups_[group], {0, from_.blocks()}, tiles);
      tiles.narrow(simd_, from_.blocks(), groups_[group].size());
      for (Index panel = 0; panel < panels_.count(); ++panel) {
        finish(io, tiles, groups_[group], filters_of(panel), panels_[panel], own);
      }
    });
  }

  void stream_filters(const Operands& io) const {
    const auto tiles_from = [&](Index block, Index tile) {
      Points tiles = tile_points_.placed(io.workspace);
      tiles.data = tiles.at(0, block) + tile * simd_.pitch;
      return tiles;
    };
    parallel_for(from_.blocks(), [&](Index block) {
      from_.to_points(source(io), {0, from_.count()}, {block, block + 1}, tiles_from(block, 0));
      tiles_from(block, 0).narrow(simd_, 1, from_.count());
    });
    scratch_.for_each_item(io.workspace, [&](Index item, std::byte* own) {
      const Range blocks = panels_[item / parts_.count()];
      const Range part = parts_[item % parts_.count()];
      const Points filters = filter_points_.placed(own);
      filters_.to_points(io.weight(), direction_, blocks, filters);
      filters.pack_rows(simd_, blocks.size(), filters.rows);
      for (Index group = part.begin; group < part.end; ++group) {
        finish(io, tiles_from(0, groups_[group].begin), groups_[group], filters, blocks, own);
      }
    });
  }

  void finish(const Operands& io, const Points& tiles, Range group, const Points& filters,
              Range blocks, std::byte* own) const {
    const Index lanes = simd_.lanes;
    const Points products = products_.placed(own + products_offset_);
    for (Index point = 0; point < products.points; ++point) {
      simd_.multiply_stored(
          {group.size(),
           blocks.size(),
           from_.blocks(),
           simd_.pitch,
           {tiles.at(point, 0), simd_.pitch, 1, tiles.block_stride()},
           {filters.at(point, 0), filters.block_stride(), lanes, simd_.pitch * lanes},
           {products.at(point, 0), lanes, products.block_stride()},
           false,
           tiles.point_stride(),
           filters.point_stride()});
    }
    to_.from_points(products, group, blocks, is_forward() ? io.output : io.input_gradients[0],
                    is_forward() ? &epilogue_ : nullptr, io);
  }

  const Simd& simd_;
  Direction direction_;
  Epilogue epilogue_;
  Tiles from_;
  Tiles to_;
  Filters filters_;
  bool streams_tiles_;

  EvenSplit groups_;  // These split the tiles.
  EvenSplit panels_;  // These split the result's blocks.
  EvenSplit parts_;   // These split the groups, if there are more threads than panels.
  Points tile_points_{};
  Points filter_points_{};
  Points products_{};
  Index products_offset_ = 0;
  ThreadScratch scratch_;
};

// For each point, the weight gradient sums the products of the input's tiles and the output
// gradient's. A thread takes some channels and a chunk of the tiles, and transforms them in waves.
class WeightGradient final : public ConvPass {
 public:
  WeightGradient(const Conv& op, const Layer& layer)
      : simd_(layer.products),
        inputs_(layer.tiles(layer.setup.input(), Stage::input)),
        outputs_(layer.tiles(layer.setup.output(), Stage::output_gradient)),
        filters_(layer.filters(Stage::filter_gradient)),
        shares_(inputs_.blocks(), ceil_div(inputs_.blocks() * simd_.lanes, kShareChannels)),
        panels_(outputs_.blocks(), ceil_div(outputs_.blocks(), simd_.panel_vectors)),
        chunks_(inputs_.count(), PartialSums::chunks_for(layer.setup.options, shares_.count(),
                                                         inputs_.count() / kFewestChunkTiles)),
        partials_(chunks_.count(), op.describe(layer.setup.spec.inputs).parameters[0].size(),
                  workspace_) {
    const Index lanes = simd_.lanes;
    // With few channels the sums stay in the L2 cache between short waves.
    waves_ = ceil_div(chunks_.longest(),
                      inputs_.blocks() * lanes <= kShareChannels ? kGroupTiles : kMaxWaveTiles);
    const Index tiles = ceil_div(chunks_.longest(), waves_);
    input_points_ = {layer.points(), shares_.longest(), tiles, lanes};
    output_points_ = {layer.points(), panels_.longest(), tiles, lanes};
    sums_ = {layer.points(), panels_.longest(), lanes, lanes};
    WorkspaceLayout each;
    each.add(input_points_.bytes());
    outputs_offset_ = each.add(output_points_.bytes());
    sums_offset_ = each.add((waves_ > 1 ? shares_.longest() * panels_.count() : 1) * sums_.bytes());
    scratch_ = {layer.setup.options.threads, chunks_.count() * shares_.count(), each, workspace_};
  }

  void run(const Operands& io) override {
    scratch_.for_each_item(io.workspace, [&](Index item, std::byte* own) {
      const Index chunk = item / shares_.count();
      sum(io, chunks_[chunk], shares_[item % shares_.count()], own,
          partials_.of(chunk, io.weight_gradient(), io.workspace));
    });
    partials_.add_up(simd_, io.weight_gradient(), io.workspace);
  }

 private:
  void sum(const Operands& io, Range chunk, Range share, std::byte* own, float* gradient) const {
    const Index lanes = simd_.lanes;
    const Points inputs = input_points_.placed(own);
    const Points outputs = output_points_.placed(own + outputs_offset_);
    const EvenSplit waves(chunk.size(), waves_);
    for (Index wave = 0; wave < waves.count(); ++wave) {
      const Range tiles{chunk.begin + waves[wave].begin, chunk.begin + waves[wave].end};
      inputs_.to_points(io.inputs[0], tiles, share, inputs);
      inputs.pack_rows(simd_, share.size(), tiles.size());
      for (Index panel = 0; panel < panels_.count(); ++panel) {
        outputs_.to_points(io.output_gradient, tiles, panels_[panel], outputs);
        outputs.pack_rows(simd_, panels_[panel].size(), tiles.size());
        for (Index block = 0; block < share.size(); ++block) {
          const Index place = waves_ > 1 ? panel * share.size() + block : 0;
          const Points sums = sums_.placed(own + sums_offset_ + place * sums_.bytes());
          for (Index point = 0; point < sums.points; ++point) {
            simd_.multiply_stored({lanes,
                                   panels_[panel].size(),
                                   1,
                                   ceil_div(tiles.size(), simd_.values_per_float()),
                                   {inputs.at(point, block), 1, lanes},
                                   {outputs.at(point, 0), outputs.block_stride(), lanes},
                                   {sums.at(point, 0), lanes, sums.block_stride()},
                                   wave > 0,
                                   inputs.point_stride(),
                                   outputs.point_stride()});
          }
          if (wave + 1 == waves.count())
            filters_.from_points(sums, share.begin + block, panels_[panel], gradient);
        }
      }
    }
  }

  const Simd& simd_;
  Tiles inputs_;
  Tiles outputs_;
  Filters filters_;
  EvenSplit shares_;  // These split the input's blocks.
  EvenSplit panels_;  // These split the output's blocks.
  EvenSplit chunks_;  // These split the tiles.
  PartialSums partials_;
  Index waves_ = 1;
  Points input_points_{};
  Points output_points_{};
  Points sums_{};
  Index outputs_offset_ = 0;
  Index sums_offset_ = 0;
  ThreadScratch scratch_;
};

// The cost counts vector multiply-adds. Transforming or copying a vector counts as six, and packing
// it for a product in bf16 as two more.
double cost_of(const Setup& setup, const Simd& products, Index points, Index tiles) {
  const auto speed = static_cast<double>(products.values_per_float());
  const double transform = speed > 1 ? 8 : 6;
  const auto in = static_cast<double>(setup.input().blocks());
  const auto out = static_cast<double>(setup.output().blocks());
  const double weights = in * out * static_cast<double>(setup.simd.lanes);
  return static_cast<double>(points) *
         (static_cast<double>(tiles) * (weights / speed + transform * (in + out)) +
          transform * weights);
}

std::vector<Axis> axes_for(WindowAxis axis, Index inputs, Index outputs) {
  std::vector<Axis> axes;
  for (Index i = 0; i < std::ssize(kSchemes); ++i) {
    if (kSchemes[i].taps == axis.size && kSchemes[i].stride == axis.stride)
      axes.push_back({i, axis, inputs, outputs});
  }
  return axes;
}

// This is a direct convolution's speed relative to fp32.
double direct_speed(Precision precision) {
  return precision == Precision::fp32 ? 0.99 : has_amx() ? 8 : 1.5;
}

// The output's transform magnifies the rounding of the points. With tiles of two outputs and three
// taps it about doubles it, so only those are multiplied in bf16.
bool tolerates_bf16(const Axis& axis) { return axis.tile_outputs() <= 2 && axis.axis.size <= 3; }

// This returns the cheapest tiles, or nothing if a direct convolution is cheaper still.
std::optional<Layer> choose_schemes(const Conv& op, const Setup& setup) {
  const Shape input = setup.spec.inputs[0];
  const Shape output = setup.spec.output;
  double least = cost_of(setup, *setup.simd.fp32, op.window.cells(), output.n * output.pixels()) /
                 direct_speed(setup.options.precision);
  std::optional<Layer> best;
  for (const Axis& down : axes_for(op.window.rows, input.h, output.h)) {
    for (const Axis& across : axes_for(op.window.columns, input.w, output.w)) {
      const Simd& products =
          tolerates_bf16(down) && tolerates_bf16(across) ? setup.simd : *setup.simd.fp32;
      const double cost = cost_of(setup, products, down.points() * across.points(),
                                  output.n * down.tiles() * across.tiles());
      if (cost >= least) continue;
      least = cost;
      best.emplace(Layer{setup, down, across, products});
    }
  }
  return best;
}

}  // namespace

ConvPassPtr make_winograd_pass(const Conv& op, Direction direction, const Setup& setup) {
  constexpr Index kMaxCells = 25;  // The transforms of a larger window round too much.
  if (op.groups > 1 || op.window.is_dilated() || op.window.cells() > kMaxCells) return nullptr;
  const std::optional<Layer> layer = choose_schemes(op, setup);
  if (!layer) return nullptr;
  if (direction == Direction::backward_weights) return std::make_unique<WeightGradient>(op, *layer);
  return std::make_unique<WinogradPass>(*layer, direction, op.relu);
}

}  // namespace trainerd::inline kernels::cpu
