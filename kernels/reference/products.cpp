// These reference kernels are matrix products: convolutions, dense layers and attention.

#include <cmath>

#include "kernels/reference/ops.h"

namespace trainerd::inline kernels::reference {
namespace {

// This calls visit(output, input, weight) with the offsets of every product in a convolution.
template <class Visit>
void for_each_product(const Conv& op, const Call& call, const Visit& visit) {
  const Shape in = call.input();
  const Window& window = op.window;
  const Shape weight{op.filters, in.c / op.groups, window.rows.size, window.columns.size};
  for_each_element(call.output(), [&](Index n, Index filter, Index y, Index x) {
    const Index first_channel = filter / (op.filters / op.groups) * weight.c;
    for_each_element(weight.with_samples(1), [&](Index /*n*/, Index c, Index row, Index column) {
      const Index in_y = window.rows.start(y) + row * window.rows.dilation;
      const Index in_x = window.columns.start(x) + column * window.columns.dilation;
      if (in_y < 0 || in_y >= in.h || in_x < 0 || in_x >= in.w) return;
      visit(offset(call.output(), n, filter, y, x), offset(in, n, first_channel + c, in_y, in_x),
            offset(weight, filter, c, row, column));
    });
  });
}

Index channel_of(Shape shape, Index element) { return element / shape.pixels() % shape.c; }

// A dense layer is a convolution whose window is the whole input.
Conv as_conv(const Dense& op, Shape input) {
  return {op.units, {{input.h}, {input.w}}, 1, op.bias, op.relu};
}

// This holds one query of one head, and its softmax over the keys.
class AttentionRow {
 public:
  AttentionRow(const Attention& op, const Call& call, Index n, Index head, Index query)
      : call_(call),
        n_(n),
        width_(call.output().c / op.heads),
        first_(head * width_),
        query_(query),
        probabilities_(call.spec.inputs.back().pixels()) {
    for_each_term([&](Index key, Index d) {
      probabilities_[key] += op.scale_for(call.output()) * value(0, query, d) * value(1, key, d);
    });
    const double largest = *std::ranges::max_element(probabilities_);
    double total = 0;
    for (double& score : probabilities_) total += score = std::exp(score - largest);
    for (double& score : probabilities_) score /= total;
  }

  // This calls visit(key, channel within the head).
  template <class Visit>
  void for_each_term(const Visit& visit) const {
    for (Index key = 0; key < keys(); ++key) {
      for (Index d = 0; d < width_; ++d) visit(key, d);
    }
  }

  Index keys() const { return std::ssize(probabilities_); }
  Index query() const { return query_; }
  double probability(Index key) const { return probabilities_[key]; }
  Index output_at(Index d) const { return offset(call_.output(), n_, first_ + d, 0, query_); }
  // `which` chooses Q, K or V.
  std::size_t input_of(std::size_t which) const {
    return Attention::part(call_.spec.inputs, which).input;
  }
  Index input_at(std::size_t which, Index token, Index d) const {
    const Attention::Part part = Attention::part(call_.spec.inputs, which);
    return offset(call_.spec.inputs[part.input], n_, part.first_channel + first_ + d, 0, token);
  }
  double value(std::size_t which, Index token, Index d) const {
    return call_.io.inputs[input_of(which)][input_at(which, token, d)];
  }

 private:
  const Call& call_;
  Index n_;
  Index width_;
  Index first_;
  Index query_;
  std::vector<double> probabilities_;
};

template <class Visit>
void for_each_row(const Attention& op, const Call& call, const Visit& visit) {
  const Shape rows{call.output().n, op.heads, call.output().pixels()};
  for_each_element(rows, [&](Index n, Index head, Index query, Index /*x*/) {
    visit(AttentionRow(op, call, n, head, query));
  });
}

}  // namespace

void forward(const Conv& op, const Call& call) {
  const Operands& io = call.io;
  std::vector<double> sums(call.output().size());
  for (Index i = 0; op.bias && i < std::ssize(sums); ++i) {
    sums[i] = io.bias()[channel_of(call.output(), i)];
  }
  for_each_product(op, call, [&](Index output, Index input, Index weight) {
    sums[output] += static_cast<double>(io.inputs[0][input]) * io.weight()[weight];
  });
  store(sums, io.output);
  if (op.relu) rectify(call);
}

void backward(const Conv& op, const Call& call) {
  const Operands& io = call.io;
  if (op.relu) rectify_gradient(call);
  std::vector<double> input_sums(call.input().size());
  std::vector<double> weight_sums(op.describe(call.spec.inputs).parameters[0].size());
  std::vector<double> bias_sums(op.filters);
  for_each_product(op, call, [&](Index output, Index input, Index weight) {
    const double gradient = io.output_gradient[output];
    input_sums[input] += gradient * io.weight()[weight];
    weight_sums[weight] += gradient * io.inputs[0][input];
  });
  for (Index i = 0; op.bias && i < call.output().size(); ++i) {
    bias_sums[channel_of(call.output(), i)] += io.output_gradient[i];
  }
  store(input_sums, io.input_gradients[0]);
  store(weight_sums, io.weight_gradient());
  store(bias_sums, io.bias_gradient());
}

void forward(const Dense& op, const Call& call) { forward(as_conv(op, call.input()), call); }

void backward(const Dense& op, const Call& call) {
  Operands io = call.io;
  if (io.factors) io.sums[0] = nullptr;
  backward(as_conv(op, call.input()), {call.spec, io, call.slice});
  if (!io.factors) return;
  std::copy_n(io.inputs[0], call.input().size(), io.factors.inputs);
  std::copy_n(io.output_gradient, call.output().size(), io.factors.gradients);
}

void forward(const TokenDense& op, const Call& call) { forward(op.as_conv(), call); }
void backward(const TokenDense& op, const Call& call) { backward(op.as_conv(), call); }

void forward(const Attention& op, const Call& call) {
  std::vector<double> sums(call.output().size());
  for_each_row(op, call, [&](const AttentionRow& row) {
    row.for_each_term([&](Index key, Index d) {
      sums[row.output_at(d)] += row.probability(key) * row.value(2, key, d);
    });
  });
  store(sums, call.io.output);
}

void backward(const Attention& op, const Call& call) {
  std::vector<std::vector<double>> sums;
  sums.reserve(call.spec.inputs.size());
  for (const Shape input : call.spec.inputs) sums.emplace_back(input.size());
  for_each_row(op, call, [&](const AttentionRow& row) {
    const auto gradient = [&](std::size_t which, Index token, Index d) -> double& {
      return sums[row.input_of(which)][row.input_at(which, token, d)];
    };
    std::vector<double> probability_gradients(row.keys());
    double expected = 0;
    row.for_each_term([&](Index key, Index d) {
      const double given = call.io.output_gradient[row.output_at(d)];
      gradient(2, key, d) += row.probability(key) * given;
      probability_gradients[key] += given * row.value(2, key, d);
      expected += row.probability(key) * given * row.value(2, key, d);
    });
    row.for_each_term([&](Index key, Index d) {
      const double score_gradient = op.scale_for(call.output()) * row.probability(key) *
                                    (probability_gradients[key] - expected);
      gradient(0, row.query(), d) += score_gradient * row.value(1, key, d);
      gradient(1, key, d) += score_gradient * row.value(0, row.query(), d);
    });
  });
  for (std::size_t i = 0; i < sums.size(); ++i) store(sums[i], call.io.input_gradients[i]);
}

}  // namespace trainerd::inline kernels::reference
