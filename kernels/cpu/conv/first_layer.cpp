// With one to three input channels, a block would be mostly padding. So this convolution works on a
// padded NHWC copy of the images, in which each row of a window is one run of floats.
// It multiplies in fp32 at any precision, and leaves the input's gradient to another method.

#include "base/parallel.h"
#include "kernels/cpu/conv/method.h"

namespace trainerd::inline kernels::cpu {
namespace {

constexpr Index kMaxChannels = 3;

struct Layout {
  Layout(const Conv& op, const Setup& setup)
      : window(op.window),
        input(setup.input()),
        output(setup.output()),
        row((input.shape.w + window.columns.pad_before + window.columns.pad_after) * input.shape.c),
        image((input.shape.h + window.rows.pad_before + window.rows.pad_after) * row),
        run(window.columns.size * input.shape.c),
        depth(window.rows.size * run),
        bands(output.shape.h, ceil_div(output.shape.pixels(), 256)),
        copy_offset(Epilogue(setup, op.relu).saved_bytes()) {}

  // This calls visit(index in PyTorch's layout, index in [block][row][column][channel][lanes]).
  template <class Visit>
  void for_each_weight(const Visit& visit) const {
    Index canonical = 0;
    for (Index k = 0; k < output.shape.c; ++k) {
      const Index first = k / output.lanes * depth * output.lanes + k % output.lanes;
      for (Index c = 0; c < input.shape.c; ++c) {
        for (Index cell = 0; cell < window.cells(); ++cell)
          visit(canonical++, first + (cell * input.shape.c + c) * output.lanes);
      }
    }
  }
  Index weights() const { return output.padded_channels() * depth; }
  Index window_at(Index n, Index y) const { return n * image + y * window.rows.stride * row; }
  Index output_at(Index n, Index block, Index y) const {
    return output.plane_at(n, block) + y * output.shape.w * output.pitch;
  }

  Window window;
  Blocked input;
  Blocked output;
  Index row;  // A row and an image of the padded copy have this many floats.
  Index image;
  Index run;  // A row of a window has this many floats.
  Index depth;
  EvenSplit bands;    // The output's rows are split into bands.
  Index copy_offset;  // The copy starts here in the saved bytes.
};

class FirstLayer final : public ConvPass {
 public:
  FirstLayer(const Conv& op, const Setup& setup)
      : simd_(setup.simd),
        layout_(op, setup),
        epilogue_(setup, op.relu),
        is_plain_(setup.spec.form.reads_plain_input) {
    workspace_.add(layout_.weights() * kFloatBytes);
    WorkspaceLayout each;
    each.add(layout_.output.padded_channels() * layout_.output.shape.w * kFloatBytes);
    scratch_ = {setup.options.threads, layout_.output.shape.n * layout_.bands.count(), each,
                workspace_};
  }

  void run(const Operands& io) override {
    const Layout& l = layout_;
    float* weights = floats_at(io.workspace);
    std::fill_n(weights, l.weights(), 0.0F);
    l.for_each_weight([&](Index canonical, Index own) { weights[own] = io.weight()[canonical]; });
    parallel_for(l.input.shape.n, [&](Index n) { copy_image(io, n); });
    scratch_.for_each_item(io.workspace, [&](Index item, std::byte* own) {
      const Range rows = l.bands[item % l.bands.count()];
      for (Index y = rows.begin; y < rows.end; ++y)
        compute_row(io, item / l.bands.count(), y, floats_at(own));
    });
  }

 private:
  void copy_image(const Operands& io, Index n) const {
    const Blocked& input = layout_.input;
    float* image = floats_at(io.saved, layout_.copy_offset) + n * layout_.image;
    if (is_plain_)
      return copy(io.inputs[0] + n * input.shape.sample_size(), input.shape.pixels(), 1, image);
    with_stored_type(input, [&]<class Value>(Value /*zero*/) {
      copy(values_at<Value>(io.inputs[0] + input.plane_at(n, 0)), 1, input.lanes, image);
    });
  }

  template <class Value>
  void copy(const Value* source, Index channel_stride, Index pixel_stride, float* image) const {
    const Shape shape = layout_.input.shape;
    std::fill_n(image, layout_.image, 0.0F);
    image +=
        layout_.window.rows.pad_before * layout_.row + layout_.window.columns.pad_before * shape.c;
    for (Index y = 0; y < shape.h; ++y, image += layout_.row, source += shape.w * pixel_stride) {
      for (Index c = 0; c < shape.c; ++c) {
        const Value* from = source + c * channel_stride;
        for (Index x = 0; x < shape.w; ++x)
          image[x * shape.c + c] = widened(from[x * pixel_stride]);
      }
    }
  }

  void compute_row(const Operands& io, Index n, Index y, float* products) const {
    const Layout& l = layout_;
    const Index lanes = simd_.lanes;
    const Index width = l.output.shape.w;
    simd_.multiply({width,
                    l.output.blocks(),
                    l.window.rows.size,
                    l.run,
                    {floats_at(io.saved, l.copy_offset) + l.window_at(n, y),
                     l.window.columns.stride * l.input.shape.c, 1, l.row},
                    {floats_at(io.workspace), l.depth * lanes, lanes, l.run * lanes},
                    {products, lanes, width * lanes}});
    for (Index block = 0; block < l.output.blocks(); ++block) {
      simd_.narrow(products + block * width * lanes, lanes, width,
                   io.output + l.output_at(n, block, y), simd_.pitch);
      epilogue_.apply(io, n, block, {y * width, (y + 1) * width});
    }
  }

  const Simd& simd_;
  Layout layout_;
  Epilogue epilogue_;
  bool is_plain_;
  ThreadScratch scratch_;  // It holds one row of the output.
};

class FirstLayerGradient final : public ConvPass {
 public:
  FirstLayerGradient(const Conv& op, const Setup& setup)
      : simd_(setup.simd),
        layout_(op, setup),
        total_(workspace_.add(layout_.weights() * kFloatBytes)),
        chunks_(layout_.output.shape.n * layout_.bands.count(),
                PartialSums::chunks_for(setup.options, 1,
                                        layout_.output.shape.n * layout_.bands.count())),
        partials_(chunks_.count(), layout_.weights(), workspace_) {
    WorkspaceLayout each;
    each.add(layout_.output.blocks() * band_stride() * kFloatBytes);
    scratch_ = {setup.options.threads, chunks_.count(), each, workspace_};
  }

  void run(const Operands& io) override {
    float* total = floats_at(io.workspace, total_);
    scratch_.for_each_item(io.workspace, [&](Index chunk, std::byte* own) {
      for (Index band = chunks_[chunk].begin; band < chunks_[chunk].end; ++band) {
        sum(io, band, floats_at(own), partials_.of(chunk, total, io.workspace),
            band > chunks_[chunk].begin);
      }
    });
    partials_.add_up(simd_, total, io.workspace);
    layout_.for_each_weight(
        [&](Index canonical, Index own) { io.weight_gradient()[canonical] = total[own]; });
  }

 private:
  Index band_stride() const {
    return (layout_.bands.longest() * layout_.output.shape.w | 1) * simd_.lanes;
  }

  void sum(const Operands& io, Index band, float* given, float* gradient, bool adds) const {
    const Layout& l = layout_;
    const Index lanes = simd_.lanes;
    const Index n = band / l.bands.count();
    const Range rows = l.bands[band % l.bands.count()];
    for (Index block = 0; block < l.output.blocks(); ++block) {
      simd_.widen(io.output_gradient + l.output_at(n, block, rows.begin), simd_.pitch,
                  rows.size() * l.output.shape.w, given + block * band_stride(), lanes);
    }
    for (Index r = 0; r < l.window.rows.size; ++r) {
      simd_.multiply({l.run,
                      l.output.blocks(),
                      rows.size(),
                      l.output.shape.w,
                      {floats_at(io.saved, l.copy_offset) + l.window_at(n, rows.begin) + r * l.row,
                       1, l.window.columns.stride * l.input.shape.c, l.window.rows.stride * l.row},
                      {given, band_stride(), lanes, l.output.shape.w * lanes},
                      {gradient + r * l.run * lanes, lanes, l.depth * lanes},
                      adds});
    }
  }

  const Simd& simd_;
  Layout layout_;
  Index total_;
  EvenSplit chunks_;  // The bands of all samples are split into chunks.
  PartialSums partials_;
  ThreadScratch scratch_;  // It holds a band of the output's gradient in fp32.
};

}  // namespace

bool is_first_layer(const Conv& op, const Setup& setup) {
  return op.groups == 1 && !op.window.is_dilated() &&
         setup.spec.inputs[0].c <= std::min(kMaxChannels, setup.simd.lanes);
}

Index first_layer_saved_bytes(const Conv& op, const Setup& setup) {
  return is_first_layer(op, setup) ? setup.spec.output.n * Layout(op, setup).image * kFloatBytes
                                   : 0;
}

ConvPassPtr make_first_layer_pass(const Conv& op, Direction direction, const Setup& setup) {
  if (!is_first_layer(op, setup) || direction == Direction::backward_data) return nullptr;
  if (direction == Direction::forward) return std::make_unique<FirstLayer>(op, setup);
  return std::make_unique<FirstLayerGradient>(op, setup);
}

}  // namespace trainerd::inline kernels::cpu
