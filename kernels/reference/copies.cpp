// These reference kernels only copy: concat, parameters as values, reshape, transpose and slice.

#include "kernels/reference/ops.h"

namespace trainerd::inline kernels::reference {
namespace {

// This calls visit(which input, offset in it, offset in the output) for every element of a concat.
template <class Visit>
void for_each_joined(const Concat& op, const Call& call, const Visit& visit) {
  Index first_channel = 0;
  Index first_row = 0;
  for (std::size_t which = 0; which < call.spec.inputs.size(); ++which) {
    const Shape input = call.spec.inputs[which];
    for_each_element(input, [&](Index n, Index c, Index y, Index x) {
      visit(which, offset(input, n, c, y, x),
            offset(call.output(), n, first_channel + c, first_row + y, x));
    });
    if (op.axis == SampleAxis::channels) first_channel += input.c;
    if (op.axis == SampleAxis::rows) first_row += input.h;
  }
}

Index source_of(const Learned& op, Index i) {
  return op.offset_of(i / op.shape.pixels() % op.shape.c, i % op.shape.pixels());
}

Index source_of(const StridedView& view, const Call& call, Index i) {
  const Index size = call.output().sample_size();
  return i / size * call.input().sample_size() + view.source_of(i % size);
}

}  // namespace

void forward(const Concat& op, const Call& call) {
  for_each_joined(op, call, [&](std::size_t which, Index input, Index output) {
    call.io.output[output] = call.io.inputs[which][input];
  });
}

void backward(const Concat& op, const Call& call) {
  for_each_joined(op, call, [&](std::size_t which, Index input, Index output) {
    call.io.input_gradients[which][input] = call.io.output_gradient[output];
  });
}

void forward(const Learned& op, const Call& call) {
  for (Index i = 0; i < call.output().size(); ++i) {
    call.io.output[i] = call.io.weight()[source_of(op, i)];
  }
}

void backward(const Learned& op, const Call& call) {
  std::vector<double> sums(op.shape.sample_size());
  for (Index i = 0; i < call.output().size(); ++i) {
    sums[source_of(op, i)] += call.io.output_gradient[i];
  }
  store(sums, call.io.weight_gradient());
}

void forward(const StridedView& op, const Call& call) {
  for (Index i = 0; i < call.output().size(); ++i) {
    call.io.output[i] = call.io.inputs[0][source_of(op, call, i)];
  }
}

void backward(const StridedView& op, const Call& call) {
  std::fill_n(call.io.input_gradients[0], call.input().size(), 0.0F);
  for (Index i = 0; i < call.output().size(); ++i) {
    call.io.input_gradients[0][source_of(op, call, i)] = call.io.output_gradient[i];
  }
}

}  // namespace trainerd::inline kernels::reference
