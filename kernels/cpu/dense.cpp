#include <dnnl.h>

#include "base/error.h"
#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/solo.h"

namespace trainerd::cpu {
namespace {

// A row-major matrix as a factor of a product.
struct Operand {
  const float* data;
  Index stride;
  bool transposed = false;

  const float* from(Index row, Index column) const {
    return data + (transposed ? column * stride + row : row * stride + column);
  }
  char code() const { return transposed ? 'T' : 'N'; }
};

struct Result {
  Index rows;
  Index columns;
  Index depth;
  float* data;
  Index stride;
};

// Tiles follow from the shape and run on one thread each, so the sums never depend on the threads.
void multiply(Operand a, Operand b, Result c) {
  constexpr Index kTile = 256;
  const bool by_rows = c.rows > c.columns || a.transposed;
  const Index length = by_rows ? c.rows : c.columns;
  const Index tile = std::min(kTile, round_up(ceil_div(length, 2), kMostLanes));
  parallel_solos(ceil_div(length, tile), [&](Index item) {
    const Range rows = by_rows ? piece(item, tile, length) : Range{0, c.rows};
    const Range columns = by_rows ? Range{0, c.columns} : piece(item, tile, length);
    const dnnl_status_t status =
        dnnl_sgemm(a.code(), b.code(), rows.size(), columns.size(), c.depth, 1,
                   a.from(rows.begin, 0), a.stride, b.from(0, columns.begin), b.stride, 0,
                   c.data + rows.begin * c.stride + columns.begin, c.stride);
    if (status != dnnl_success) {
      throw Failure("oneDNN's matrix product failed with status {}", static_cast<int>(status));
    }
  });
}

// The weights stay canonical: they are far larger than the activations, so those are rearranged.
class DenseKernel final : public Kernel {
 public:
  DenseKernel(const Dense& op, const Setup& setup)
      : op_(op),
        setup_(setup),
        input_(setup.input()),
        output_(setup.output()),
        epilogue_(setup, op.relu),
        samples_(input_.shape.n),
        features_(input_.shape.sample_size()),
        is_plain_(input_.shape.pixels() == 1 && input_.padded_channels() == features_) {}

  Needs needs() const override {
    const Index plain_bytes = is_plain_ ? 0 : samples_ * features_ * kFloatBytes;
    return {.saved_bytes = epilogue_.saved_bytes() + plain_bytes,
            .backward_workspace_bytes = std::max(plain_bytes, epilogue_.backward_workspace_bytes()),
            .backward_reads_input = is_plain_};
  }

  void forward(const Operands& at, const SliceContext& /*slice*/) override {
    if (!is_plain_) input_.to_plain(at.inputs[0], floats_at(at.saved, epilogue_.saved_bytes()));
    const Index row = output_.padded_channels();
    if (streams_weights()) {
      const EvenCut parts(op_.units, ceil_div(op_.units, 64));
      parallel_for(parts.count(), [&](Index part) {
        const Range units = parts[part];
        setup_.simd.dot_rows(plain_input(at).data, samples_, at.weight + units.begin * features_,
                             units.size(), features_, at.output + units.begin, row);
      });
    } else {
      multiply(plain_input(at), {at.weight, features_, true},
               {samples_, op_.units, features_, at.output, row});
    }
    for (Index n = 0; n < samples_; ++n)
      std::fill_n(at.output + n * row + op_.units, row - op_.units, 0.0F);
    epilogue_.apply_to_all(at);
  }

  void backward(const Operands& at, const SliceContext& /*slice*/) override {
    epilogue_.backward(at);
    const Index row = output_.padded_channels();
    if (at.factors) {
      std::copy_n(plain_input(at).data, samples_ * features_, at.factors.inputs);
      output_.to_plain(at.output_gradient, at.factors.gradients);
    } else {
      multiply({at.output_gradient, row, true}, plain_input(at),
               {op_.units, features_, samples_, at.weight_gradient, features_});
    }
    if (at.input_gradients[0] == nullptr) return;
    float* plain = is_plain_ ? at.input_gradients[0] : floats_at(at.workspace);
    if (streams_weights()) {
      stream_input_gradient(at, plain);
    } else {
      multiply({at.output_gradient, row}, {at.weight, features_},
               {samples_, features_, op_.units, plain, features_});
    }
    if (!is_plain_) input_.from_plain(plain, at.input_gradients[0]);
  }

 private:
  // With few samples, packing the weights for oneDNN's product would cost more than the product.
  bool streams_weights() const { return samples_ <= 32 && features_ % input_.lanes == 0; }

  // A few rows of the weights at a time, each of which is one stream for the prefetcher.
  void stream_input_gradient(const Operands& at, float* plain) const {
    constexpr Index kStreams = 8;
    const Index lanes = input_.lanes;
    const Index parts = round_up(ceil_div(features_ * samples_, 1 << 15), setup_.options.threads);
    const EvenCut columns(features_ / lanes, parts);
    parallel_for(columns.count(), [&](Index part) {
      const Index first = columns[part].begin * lanes;
      for (Index unit = 0; unit < op_.units; unit += kStreams) {
        setup_.simd.multiply({samples_,
                              columns[part].size(),
                              1,
                              std::min(kStreams, op_.units - unit),
                              {at.output_gradient + unit, output_.padded_channels(), 1},
                              {at.weight + unit * features_ + first, lanes, features_},
                              {plain + first, features_, lanes},
                              unit > 0,
                              0,
                              kStreams * features_});
      }
    });
  }

  Operand plain_input(const Operands& at) const {
    return {is_plain_ ? at.inputs[0] : floats_at(at.saved, epilogue_.saved_bytes()), features_};
  }

  Dense op_;
  Setup setup_;
  Blocked input_;
  Blocked output_;
  Epilogue epilogue_;
  Index samples_;
  Index features_;
  bool is_plain_;  // The blocked input is the plain matrix already.
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Dense& op, const Setup& setup) {
  return std::make_unique<DenseKernel>(op, setup);
}

}  // namespace trainerd::cpu
