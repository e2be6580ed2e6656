#pragma once

#include <dnnl.hpp>

#include "kernels/cpu/conv/method.h"

namespace trainerd::cpu {

// oneDNN's choice of kernel for one direction of a convolution, and the layouts that it wants.
// Backward, a layout serves for a tensor's gradient too.
struct ConvDescriptor {
  dnnl::primitive_desc primitive;
  dnnl::memory::desc input;
  dnnl::memory::desc weights;
  dnnl::memory::desc output;
};

const dnnl::engine& engine();

dnnl::memory::desc our_layout(const Blocked& tensor);
dnnl::memory::desc canonical_weights(const Conv& op, Shape input);

// What it reads is in `precision`, and what it writes in fp32. Prefers kernels that work in our
// layout. `weights` fixes their layout, if not null.
ConvDescriptor describe_conv(const Conv& op, Direction direction, Precision precision,
                             const Blocked& input, const Blocked& output,
                             const dnnl::memory::desc* weights);

}  // namespace trainerd::cpu
