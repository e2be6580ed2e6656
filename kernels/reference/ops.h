// The reference kernels state what each op computes, as simply as possible. This header declares
// them, with the helpers that they share.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/kernel.h"

namespace trainerd::inline kernels::reference {

struct Call {
  const KernelSpec& spec;
  const Operands& io;
  const SliceContext& slice;

  Shape input() const { return spec.inputs[0]; }
  Shape output() const { return spec.output; }
};

void forward(const Conv& op, const Call& call);
void backward(const Conv& op, const Call& call);
void forward(const Dense& op, const Call& call);
void backward(const Dense& op, const Call& call);
void forward(const TokenDense& op, const Call& call);
void backward(const TokenDense& op, const Call& call);
void forward(const BatchNorm& op, const Call& call);
void backward(const BatchNorm& op, const Call& call);
void forward(const LayerNorm& op, const Call& call);
void backward(const LayerNorm& op, const Call& call);
void forward(const Attention& op, const Call& call);
void backward(const Attention& op, const Call& call);
void forward(const Pool& op, const Call& call);
void backward(const Pool& op, const Call& call);
void forward(const Mean& op, const Call& call);
void backward(const Mean& op, const Call& call);
void forward(const Resize& op, const Call& call);
void backward(const Resize& op, const Call& call);
void forward(const Dropout& op, const Call& call);
void backward(const Dropout& op, const Call& call);
void forward(const DropPath& op, const Call& call);
void backward(const DropPath& op, const Call& call);
void forward(const Relu& op, const Call& call);
void backward(const Relu& op, const Call& call);
void forward(const Activation& op, const Call& call);
void backward(const Activation& op, const Call& call);
void forward(const Scale& op, const Call& call);
void backward(const Scale& op, const Call& call);
void forward(const Add& op, const Call& call);
void backward(const Add& op, const Call& call);
void forward(const Multiply& op, const Call& call);
void backward(const Multiply& op, const Call& call);
void forward(const Concat& op, const Call& call);
void backward(const Concat& op, const Call& call);
void forward(const Learned& op, const Call& call);
void backward(const Learned& op, const Call& call);
void forward(const StridedView& op, const Call& call);
void backward(const StridedView& op, const Call& call);
void forward(const SoftmaxCrossEntropy& op, const Call& call);
void backward(const SoftmaxCrossEntropy& op, const Call& call);
void forward(const ElementwiseLoss& op, const Call& call);
void backward(const ElementwiseLoss& op, const Call& call);

template <Rearrangement AnOp>
void forward(const AnOp& op, const Call& call) {
  forward(op.view(call.input()), call);
}
template <Rearrangement AnOp>
void backward(const AnOp& op, const Call& call) {
  backward(op.view(call.input()), call);
}

inline Index offset(Shape shape, Index n, Index c, Index y, Index x) {
  return ((n * shape.c + c) * shape.h + y) * shape.w + x;
}

// This calls visit(n, c, y, x) for every element.
template <class Visit>
void for_each_element(Shape shape, const Visit& visit) {
  for (Index n = 0; n < shape.n; ++n) {
    for (Index c = 0; c < shape.c; ++c) {
      for (Index y = 0; y < shape.h; ++y) {
        for (Index x = 0; x < shape.w; ++x) visit(n, c, y, x);
      }
    }
  }
}

struct Tangent {
  double value;
  double slope;
};
Tangent tangent_of(Activation::Kind kind, double x);

// A fused ReLU works in place, on the output and on its gradient.
inline void rectify(const Call& call) {
  for (Index i = 0; i < call.output().size(); ++i) {
    if (call.io.output[i] < 0) call.io.output[i] = 0;
  }
}

inline void rectify_gradient(const Call& call) {
  for (Index i = 0; i < call.output().size(); ++i) {
    if (call.io.output[i] <= 0) call.io.output_gradient[i] = 0;
  }
}

inline void store(const std::vector<double>& sums, float* destination) {
  if (destination != nullptr) std::copy(sums.begin(), sums.end(), destination);
}

}  // namespace trainerd::inline kernels::reference
