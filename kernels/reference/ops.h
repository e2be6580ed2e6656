#pragma once

#include "kernels/kernel.h"

namespace trainerd::reference {

struct Call {
  const KernelSpec& spec;
  const Operands& at;
  const SliceContext& slice;

  Shape input() const { return spec.inputs[0]; }
  Shape output() const { return spec.output; }
};

inline Index offset(Shape shape, Index n, Index c, Index y, Index x) {
  return ((n * shape.c + c) * shape.h + y) * shape.w + x;
}

// Calls visit(n, c, y, x) for every element.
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

// The two halves of a fused ReLU, in place on the output and on its gradient.
void rectify(const Call& call);
void rectify_gradient(const Call& call);

void forward(const Conv& op, const Call& call);
void backward(const Conv& op, const Call& call);
void forward(const Dense& op, const Call& call);
void backward(const Dense& op, const Call& call);
void forward(const BatchNorm& op, const Call& call);
void backward(const BatchNorm& op, const Call& call);
void forward(const Pool& op, const Call& call);
void backward(const Pool& op, const Call& call);
void forward(const Dropout& op, const Call& call);
void backward(const Dropout& op, const Call& call);
void forward(const Relu& op, const Call& call);
void backward(const Relu& op, const Call& call);
void forward(const Add& op, const Call& call);
void backward(const Add& op, const Call& call);
void forward(const Concat& op, const Call& call);
void backward(const Concat& op, const Call& call);
void forward(const SoftmaxCrossEntropy& op, const Call& call);
void backward(const SoftmaxCrossEntropy& op, const Call& call);

}  // namespace trainerd::reference
