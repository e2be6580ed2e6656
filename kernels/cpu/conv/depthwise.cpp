// A depthwise convolution filters each plane by itself. It copies a band of rows at a time onto
// zeros in the thread's cache, so that its inner loops need no test for the edges.

#include <algorithm>
#include <vector>

#include "base/parallel.h"
#include "kernels/cpu/conv/method.h"

namespace trainerd::inline kernels::cpu {
namespace {

constexpr Index kBandBytes = 24 << 10;  // With the rows of its output, a band fits the L1 cache.

// This says where a source lies in its padded copy along one axis, and how a window moves over it.
struct CopyAxis {
  Index sources;
  Index results;
  Index first;    // The source's first position lands here, which may be outside the copy.
  Index spacing;  // Its positions land this far apart.
  WindowAxis window;

  static CopyAxis of(WindowAxis axis, Index inputs, Index outputs, Direction direction) {
    if (direction != Direction::backward_data) return {inputs, outputs, axis.pad_before, 1, axis};
    // The input's gradient is a convolution with the flipped filter, over an output gradient that
    // is spread out by the stride.
    return {outputs,
            inputs,
            axis.span() - 1 - axis.pad_before,
            axis.stride,
            {.size = axis.size, .dilation = axis.dilation}};
  }

  Index length_for(Index count) const { return (count - 1) * window.stride + window.span(); }
  // These source positions land within `copy`.
  Range landing_in(Range copy) const {
    const auto before = [&](Index place) {
      return std::min(ceil_div(std::max<Index>(place - first, 0), spacing), sources);
    };
    return {before(copy.begin), before(copy.end)};
  }
};

class PaddedBands {
 public:
  PaddedBands(const Conv& op, Direction direction, const Setup& setup)
      : simd_(setup.simd),
        down_(CopyAxis::of(op.window.rows, setup.spec.inputs[0].h, setup.spec.output.h, direction)),
        across_(CopyAxis::of(op.window.columns, setup.spec.inputs[0].w, setup.spec.output.w,
                             direction)),
        row_(across_.length_for(across_.results) * simd_.lanes),
        columns_(across_.landing_in({0, row_ / simd_.lanes})),
        bands_(down_.results, ceil_div(down_.results, rows_per_band())) {
    for (Index place = 0; place < down_.length_for(down_.results); ++place)
      source_rows_.push_back(down_.landing_in({place, place + 1}));
    for (Index y = 0; y < down_.window.size; ++y) {
      for (Index x = 0; x < across_.window.size; ++x)
        offsets_.push_back(y * down_.window.dilation * row_ +
                           x * across_.window.dilation * simd_.lanes);
    }
  }

  Index copy_floats() const { return down_.length_for(bands_.longest()) * row_; }

  // This calls visit(band, its pixels in the result) after it has copied each band of `plane`. The
  // copy's padding columns must hold zeros, and stay so.
  template <class Visit>
  void for_each_band(const float* plane, float* copy, const Visit& visit) const {
    for (Index i = 0; i < bands_.count(); ++i) {
      const Range rows = bands_[i];
      const Index top = rows.begin * down_.window.stride;
      for (Index y = 0; y < down_.length_for(rows.size()); ++y)
        copy_row(plane, top + y, copy + y * row_);
      visit(
          DepthwiseBand{rows.size(), across_.results, down_.window.stride * row_,
                        across_.window.stride * simd_.lanes, std::ssize(offsets_), offsets_.data()},
          Range{rows.begin * across_.results, rows.end * across_.results});
    }
  }

 private:
  // A band has at least as many rows as it shares with the next, which bounds the repeated copying.
  Index rows_per_band() const {
    const Index shared = down_.window.span() - 1;
    return std::max(
        {(kBandBytes / kFloatBytes / row_ - shared) / down_.window.stride, 2 * shared, Index{1}});
  }

  void copy_row(const float* plane, Index place, float* row) const {
    const Index lanes = simd_.lanes;
    const Range source_rows = source_rows_[place];
    if (columns_.size() == 0) return;
    static constexpr LaneValues kZeros{};
    const bool is_padding = source_rows.size() == 0;
    simd_.copy_vectors(
        is_padding ? kZeros.data()
                   : plane + (source_rows.begin * across_.sources + columns_.begin) * lanes,
        is_padding ? 0 : lanes, columns_.size(),
        row + (across_.first + columns_.begin * across_.spacing) * lanes, across_.spacing * lanes);
  }

  const Simd& simd_;
  CopyAxis down_;
  CopyAxis across_;
  Index row_;      // A row of the copy has this many floats.
  Range columns_;  // These columns of the source land in the copy.
  EvenSplit bands_;
  std::vector<Range> source_rows_;  // Each row of the copy comes from one source row or none.
  std::vector<Index> offsets_;
};

// A thread takes one block of channels for a group of samples. The groups follow from the shape
// alone, so the weight gradient does not depend on the number of threads.
class Depthwise final : public ConvPass {
 public:
  Depthwise(const Conv& op, Direction direction, const Setup& setup)
      : simd_(setup.simd),
        direction_(direction),
        epilogue_(setup, op.relu),
        input_(setup.input()),
        output_(setup.output()),
        taps_(op.window.cells()),
        bands_(op, direction, setup),
        groups_(input_.shape.n, ceil_div(kItems, input_.blocks())) {
    const Index items = groups_.count() * input_.blocks();
    const Index filter_bytes = taps_ * simd_.lanes * kFloatBytes;
    workspace_.add(direction == Direction::backward_weights ? items * filter_bytes : 0);
    WorkspaceLayout each;
    each.add(bands_.copy_floats() * kFloatBytes);
    filter_offset_ = each.add(filter_bytes);
    scratch_ = ThreadScratch(setup.options.threads, items, each, workspace_);
  }

  void run(const Operands& io) override {
    scratch_.for_each_item(io.workspace, [&](Index item, std::byte* own) {
      const Index block = item % input_.blocks();
      const Range samples = groups_[item / input_.blocks()];
      std::fill_n(floats_at(own), bands_.copy_floats(), 0.0F);
      if (direction_ == Direction::backward_weights) {
        correlate(io, block, samples, floats_at(own), partial_sums(io, item));
      } else {
        filter(io, block, samples, floats_at(own), floats_at(own, filter_offset_));
      }
    });
    if (direction_ == Direction::backward_weights) add_partial_sums(io);
  }

 private:
  static constexpr Index kItems = 64;  // So many items keep the threads of most machines busy.

  void filter(const Operands& io, Index block, Range samples, float* copy, float* weights) const {
    const bool is_forward = direction_ == Direction::forward;
    const Index lanes = simd_.lanes;
    const Range channels = input_.channels_of(block);
    std::fill_n(weights, taps_ * lanes, 0.0F);
    for (Index lane = 0; lane < channels.size(); ++lane) {
      const float* canonical = io.weight() + (channels.begin + lane) * taps_;
      for (Index tap = 0; tap < taps_; ++tap)
        weights[tap * lanes + lane] = canonical[is_forward ? tap : taps_ - 1 - tap];
    }
    for (Index n = samples.begin; n < samples.end; ++n) {
      const Index input = input_.plane_at(n, block);
      const Index output = output_.plane_at(n, block);
      const float* from = is_forward ? io.inputs[0] + input : io.output_gradient + output;
      float* to = is_forward ? io.output + output : io.input_gradients[0] + input;
      bands_.for_each_band(from, copy, [&](const DepthwiseBand& band, Range pixels) {
        simd_.depthwise(band, copy, weights, to + pixels.begin * lanes);
        if (is_forward) epilogue_.apply(io, n, block, pixels);
      });
    }
  }

  void correlate(const Operands& io, Index block, Range samples, float* copy, float* sums) const {
    std::fill_n(sums, taps_ * simd_.lanes, 0.0F);
    for (Index n = samples.begin; n < samples.end; ++n) {
      const float* gradient = io.output_gradient + output_.plane_at(n, block);
      bands_.for_each_band(io.inputs[0] + input_.plane_at(n, block), copy,
                           [&](const DepthwiseBand& band, Range pixels) {
                             simd_.depthwise_weight_gradient(
                                 band, copy, gradient + pixels.begin * simd_.lanes, sums);
                           });
    }
  }

  float* partial_sums(const Operands& io, Index item) const {
    return floats_at(io.workspace) + item * taps_ * simd_.lanes;
  }

  void add_partial_sums(const Operands& io) const {
    parallel_for(input_.blocks(), [&](Index block) {
      float* total = partial_sums(io, block);
      for (Index group = 1; group < groups_.count(); ++group)
        simd_.add(total, partial_sums(io, group * input_.blocks() + block), taps_ * simd_.lanes,
                  total);
      const Range channels = input_.channels_of(block);
      for (Index lane = 0; lane < channels.size(); ++lane) {
        float* canonical = io.weight_gradient() + (channels.begin + lane) * taps_;
        for (Index tap = 0; tap < taps_; ++tap) canonical[tap] = total[tap * simd_.lanes + lane];
      }
    });
  }

  const Simd& simd_;
  Direction direction_;
  Epilogue epilogue_;
  Blocked input_;
  Blocked output_;
  Index taps_;
  PaddedBands bands_;
  EvenSplit groups_;  // These split the samples.
  Index filter_offset_ = 0;
  ThreadScratch scratch_;
};

}  // namespace

ConvPassPtr make_depthwise_pass(const Conv& op, Direction direction, const Setup& setup) {
  if (op.groups == 1 || op.groups != op.filters || op.groups != setup.spec.inputs[0].c)
    return nullptr;
  return std::make_unique<Depthwise>(op, direction, setup);
}

}  // namespace trainerd::inline kernels::cpu
