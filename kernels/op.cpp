#include "kernels/op.h"

#include "base/error.h"
#include "base/overloaded.h"

namespace trainerd {
namespace {

Index positions(const Slide& slide, Index length, bool round_up) {
  if (slide.size < 1 || slide.stride < 1) throw BadInput("sizes and strides must be positive");
  if (std::min(slide.pad_before, slide.pad_after) < 0) throw BadInput("padding cannot be negative");
  const Index padded = length + slide.pad_before + slide.pad_after;
  const Index travel = padded - slide.size + (round_up ? slide.stride - 1 : 0);
  if (travel < 0) throw BadInput("a window of {} does not fit a side of {}", slide.size, padded);
  const Index count = travel / slide.stride + 1;
  // Rounding up must not add a window that starts past the input.
  return round_up && slide.start(count - 1) >= length ? count - 1 : count;
}

Shape slid(const Window& window, Shape input, Index channels, bool round_up) {
  return {input.n, channels, positions(window.rows, input.h, round_up),
          positions(window.columns, input.w, round_up)};
}

Shape same_shape(std::span<const Shape> inputs) {
  for (const Shape& other : inputs) {
    if (other != inputs[0]) {
      throw BadInput("cannot add {}x{}x{} to {}x{}x{}", other.c, other.h, other.w, inputs[0].c,
                     inputs[0].h, inputs[0].w);
    }
  }
  return inputs[0];
}

Shape concatenated(std::span<const Shape> inputs) {
  Shape output = inputs[0];
  for (const Shape& other : inputs.subspan(1)) {
    if (other.h != output.h || other.w != output.w) {
      throw BadInput("cannot join {}x{} to {}x{}", other.h, other.w, output.h, output.w);
    }
    output.c += other.c;
  }
  return output;
}

Shape convolved(const Conv& conv, Shape input) {
  if (conv.groups < 1 || input.c % conv.groups != 0 || conv.filters % conv.groups != 0) {
    throw BadInput("{} channels and {} filters do not split into {} groups", input.c, conv.filters,
                   conv.groups);
  }
  return slid(conv.window, input, conv.filters, false);
}

Shape pooled(const Pool& pool, Shape input) {
  for (const Slide& slide : {pool.window.rows, pool.window.columns}) {
    if (std::max(slide.pad_before, slide.pad_after) >= slide.size) {
      throw BadInput("a pool's padding must be smaller than its window");
    }
  }
  return slid(pool.window, input, input.c, pool.round_up);
}

}  // namespace

Shape output_shape(const Op& op, std::span<const Shape> inputs) {
  const Shape input = inputs[0];
  return std::visit(Overloaded{
                        [&](const Conv& conv) { return convolved(conv, input); },
                        [&](const Dense& dense) {
                          return Shape{input.n, dense.units};
                        },
                        [&](const BatchNorm&) { return same_shape(inputs); },
                        [&](const Pool& pool) { return pooled(pool, input); },
                        [&](const Dropout&) { return input; },
                        [&](const Relu&) { return input; },
                        [&](const Add&) { return same_shape(inputs); },
                        [&](const Concat&) { return concatenated(inputs); },
                        [&](const SoftmaxCrossEntropy&) {
                          if (input.pixels() != 1) throw BadInput("the logits must be a vector");
                          return Shape{input.n};
                        },
                    },
                    op);
}

ParameterSizes parameter_sizes(const Op& op, Shape input) {
  if (const auto* conv = std::get_if<Conv>(&op)) {
    return {conv->filters * input.c / conv->groups * conv->window.cells(),
            conv->bias ? conv->filters : 0};
  }
  if (const auto* dense = std::get_if<Dense>(&op)) {
    return {dense->units * input.sample_size(), dense->units};
  }
  if (std::holds_alternative<BatchNorm>(op)) return {input.c, input.c};
  return {};
}

}  // namespace trainerd
