#include <dnnl.h>

#include "base/error.h"
#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/onednn.h"

namespace trainerd::inline kernels::cpu {
namespace {

// A matrix is row-major.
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

// Tiles follow from the shape and run on one thread each, so no sum depends on the thread count.
void multiply(Operand a, Operand b, Result c) {
  constexpr Index kTile = 256;
  const bool by_rows = c.rows > c.columns || a.transposed;
  const Index length = by_rows ? c.rows : c.columns;
  const Index tile = std::min(kTile, round_up(ceil_div(length, 2), kMaxLanes));
  parallel_for_onednn(ceil_div(length, tile), [&](Index item) {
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

// The weights stay in PyTorch's layout, because reordering the activations instead is far cheaper.
// They also stay in fp32, because a micro-batch has too few rows to repay their conversion.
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
        is_plain_(!input_.is_bf16() && input_.shape.pixels() == 1 &&
                  input_.padded_channels() == features_) {}

  Needs needs() const override {
    const Index plain_bytes = is_plain_ ? 0 : samples_ * features_ * kFloatBytes;
    return {.saved_bytes = epilogue_.saved_bytes() + plain_bytes,
            .forward_workspace_bytes = units_bytes(),
            .backward_workspace_bytes =
                std::max(units_bytes() + plain_bytes, epilogue_.backward_workspace_bytes()),
            .backward_reads_inputs = is_plain_ ? kFirstInput : kNoInput};
  }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    if (!is_plain_) input_.to_plain(io.inputs[0], floats_at(io.saved, epilogue_.saved_bytes()));
    const Simd& simd = setup_.simd;
    const Index row = output_.padded_channels();
    float* result = floats_at(io.workspace);
    if (has_few_samples()) {
      const EvenSplit parts(op_.units, ceil_div(op_.units, 64));
      parallel_for(parts.count(), [&](Index part) {
        const Range units = parts[part];
        simd.dot_rows(plain_input(io).data, samples_, io.weight() + units.begin * features_,
                      units.size(), features_, result + units.begin, row);
      });
    } else {
      multiply(plain_input(io), {io.weight(), features_, true},
               {samples_, op_.units, features_, result, row});
    }
    for (Index n = 0; n < samples_; ++n)
      std::fill_n(result + n * row + op_.units, row - op_.units, 0.0F);
    simd.narrow(result, simd.lanes, output_.vectors(), io.output, simd.pitch);
    epilogue_.apply_to_all(io);
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    epilogue_.backward(io);
    const Simd& simd = setup_.simd;
    const Index row = output_.padded_channels();
    float* given = floats_at(io.workspace);
    simd.widen(io.output_gradient, simd.pitch, output_.vectors(), given, simd.lanes);
    if (io.factors) {
      std::copy_n(plain_input(io).data, samples_ * features_, io.factors.inputs);
      output_.to_plain(io.output_gradient, io.factors.gradients);
    } else {
      multiply({given, row, true}, plain_input(io),
               {op_.units, features_, samples_, io.weight_gradient(), features_});
    }
    if (io.input_gradients[0] == nullptr) return;
    float* plain = is_plain_ ? io.input_gradients[0] : floats_at(io.workspace, units_bytes());
    if (has_few_samples()) {
      stream_input_gradient(given, io.weight(), plain);
    } else {
      multiply({given, row}, {io.weight(), features_},
               {samples_, features_, op_.units, plain, features_});
    }
    if (!is_plain_) input_.from_plain(plain, io.input_gradients[0]);
  }

 private:
  // The workspace begins with the output, or with its gradient, in fp32.
  Index units_bytes() const { return output_.in_values().size() * kFloatBytes; }

  // With few samples, packing the weights for oneDNN's product would cost more than the product.
  bool has_few_samples() const { return samples_ <= 32 && features_ % input_.lanes == 0; }

  // This reads a few rows of the weights at a time, so that the hardware prefetcher can follow.
  void stream_input_gradient(const float* given, const float* weights, float* plain) const {
    constexpr Index kStreams = 8;
    const Index lanes = input_.lanes;
    const Index parts = round_up(ceil_div(features_ * samples_, 1 << 15), setup_.options.threads);
    const EvenSplit columns(features_ / lanes, parts);
    parallel_for(columns.count(), [&](Index part) {
      const Index first = columns[part].begin * lanes;
      for (Index unit = 0; unit < op_.units; unit += kStreams) {
        setup_.simd.multiply({samples_,
                              columns[part].size(),
                              1,
                              std::min(kStreams, op_.units - unit),
                              {given + unit, output_.padded_channels(), 1},
                              {weights + unit * features_ + first, lanes, features_},
                              {plain + first, features_, lanes},
                              unit > 0,
                              0,
                              kStreams * features_});
      }
    });
  }

  Operand plain_input(const Operands& io) const {
    return {is_plain_ ? io.inputs[0] : floats_at(io.saved, epilogue_.saved_bytes()), features_};
  }

  Dense op_;
  Setup setup_;
  Blocked input_;
  Blocked output_;
  Epilogue epilogue_;
  Index samples_;
  Index features_;
  bool is_plain_;  // The blocked input is already a row-major matrix of floats.
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Dense& op, const Setup& setup) {
  return std::make_unique<DenseKernel>(op, setup);
}

}  // namespace trainerd::inline kernels::cpu
