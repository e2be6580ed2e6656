#include <dnnl.h>

#include "base/error.h"
#include "kernels/cpu/channel_sums.h"
#include "kernels/cpu/solo.h"

namespace trainerd::cpu {
namespace {

// A row-major matrix as a factor of a product.
struct Factor {
  const float* data;
  Index stride;
  bool transposed = false;

  const float* from(Index row, Index column) const {
    return data + (transposed ? column * stride + row : row * stride + column);
  }
  char code() const { return transposed ? 'T' : 'N'; }
};

struct Product {
  Index rows;
  Index columns;
  Index depth;
  float* data;
  Index stride;
};

// Tiles follow from the shape and run on one thread each, so the sums never depend on the threads.
void multiply(Factor a, Factor b, Product c) {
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
        samples_(input_.shape.n),
        features_(input_.shape.sample_size()),
        is_plain_(input_.shape.pixels() == 1 && input_.padded_channels() == features_) {}

  Needs needs() const override {
    const Index plain_bytes = is_plain_ ? 0 : samples_ * features_ * kFloatBytes;
    return {.saved_bytes = plain_bytes,
            .backward_workspace_bytes = std::max(plain_bytes, channel_sums_bytes(output_)),
            .backward_reads_input = is_plain_,
            .backward_reads_output = op_.relu};
  }

  void forward(const Operands& at, const SliceContext& /*slice*/) override {
    if (!is_plain_) input_.to_plain(at.inputs[0], floats_at(at.saved));
    const Index row = output_.padded_channels();
    multiply(plain_input(at), {at.weight, features_, true},
             {samples_, op_.units, features_, at.output, row});
    parallel_for(samples_, [&](Index n) {
      float* y = at.output + n * row;
      std::fill(y + op_.units, y + row, 0.0F);
      for (Index block = 0; block < output_.blocks(); ++block, y += output_.lanes) {
        setup_.simd.bias_relu(output_.lane_values(at.bias, block), op_.relu, y, 1, y);
      }
    });
  }

  void backward(const Operands& at, const SliceContext& /*slice*/) override {
    bias_relu_backward(setup_, op_.relu, at);
    const Index row = output_.padded_channels();
    multiply({at.output_gradient, row, true}, plain_input(at),
             {op_.units, features_, samples_, at.weight_gradient, features_});
    if (at.input_gradients[0] == nullptr) return;
    float* plain = is_plain_ ? at.input_gradients[0] : floats_at(at.workspace);
    multiply({at.output_gradient, row}, {at.weight, features_},
             {samples_, features_, op_.units, plain, features_});
    if (!is_plain_) input_.from_plain(plain, at.input_gradients[0]);
  }

 private:
  Factor plain_input(const Operands& at) const {
    return {is_plain_ ? at.inputs[0] : floats_at(at.saved), features_};
  }

  Dense op_;
  Setup setup_;
  Blocked input_;
  Blocked output_;
  Index samples_;
  Index features_;
  bool is_plain_;  // The blocked input is the plain matrix already.
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Dense& op, const Setup& setup) {
  return std::make_unique<DenseKernel>(op, setup);
}

}  // namespace trainerd::cpu
