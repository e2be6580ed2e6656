#pragma once

#include <dnnl.hpp>

#include "kernels/cpu/kernels.h"

namespace trainerd::cpu {

enum class Direction { forward, backward_data, backward_weights };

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
dnnl::memory::desc bias_layout(const Conv& op);

// Prefers kernels that work in our layout. `weights` fixes their layout, if not null.
ConvDescriptor describe_conv(const Conv& op, Direction direction, const Blocked& input,
                             const Blocked& output, const dnnl::memory::desc* weights);

}  // namespace trainerd::cpu
