// The ops that move each element once: dropout, concat, and the ReLU and add that fusion left.

#include "base/parallel.h"
#include "kernels/cpu/kernels.h"

namespace trainerd::cpu {
namespace {

class ReluKernel final : public Kernel {
 public:
  ReluKernel(const Relu& op, const Setup& setup)
      : simd_(setup.simd), ceiling_(op.ceiling), size_(setup.output().size()) {}

  Needs needs() const override { return {.backward_reads_output = true, .recomputes = true}; }

  void forward(const Operands& at, const SliceContext& /*slice*/) override {
    parallel_pieces(size_, [&](Range r) {
      simd_.relu(ceiling_, at.inputs[0] + r.begin, r.size() / simd_.lanes, at.output + r.begin);
    });
  }

  void backward(const Operands& at, const SliceContext& /*slice*/) override {
    parallel_pieces(size_, [&](Range r) {
      simd_.relu_backward(ceiling_, at.output + r.begin, at.output_gradient + r.begin,
                          r.size() / simd_.lanes, at.input_gradients[0] + r.begin);
    });
  }

 private:
  const Simd& simd_;
  float ceiling_;
  Index size_;
};

class AddKernel final : public Kernel {
 public:
  explicit AddKernel(const Setup& setup) : simd_(setup.simd), size_(setup.output().size()) {}

  Needs needs() const override { return {.recomputes = true}; }

  void forward(const Operands& at, const SliceContext& /*slice*/) override {
    parallel_pieces(size_, [&](Range r) {
      simd_.add(at.inputs[0] + r.begin, at.inputs[1] + r.begin, r.size(), at.output + r.begin);
    });
  }

  void backward(const Operands& at, const SliceContext& /*slice*/) override {
    parallel_pieces(size_, [&](Range r) {
      for (float* gradient : at.input_gradients) {
        std::copy_n(at.output_gradient + r.begin, r.size(), gradient + r.begin);
      }
    });
  }

 private:
  const Simd& simd_;
  Index size_;
};

// Stores no mask: the backward pass draws the same one again.
class DropoutKernel final : public Kernel {
 public:
  explicit DropoutKernel(Setup setup) : setup_(std::move(setup)) {}

  Needs needs() const override { return {.recomputes = true}; }

  void forward(const Operands& at, const SliceContext& slice) override {
    apply_mask(slice, at.inputs[0], at.output);
  }
  void backward(const Operands& at, const SliceContext& slice) override {
    apply_mask(slice, at.output_gradient, at.input_gradients[0]);
  }

 private:
  void apply_mask(const SliceContext& slice, const float* from, float* to) const {
    const Blocked tensor = setup_.output();
    parallel_for(tensor.planes(), [&](Index plane) {
      const auto mask = DropoutMask::of(setup_.spec, slice, plane / tensor.blocks());
      const Index offset = plane * tensor.plane_size();
      setup_.simd.dropout(mask, tensor.shape, plane % tensor.blocks() * tensor.lanes, from + offset,
                          to + offset);
    });
  }

  Setup setup_;
};

class ConcatKernel final : public Kernel {
 public:
  explicit ConcatKernel(Setup setup) : setup_(std::move(setup)) {}

  Needs needs() const override { return {.recomputes = true}; }

  void forward(const Operands& at, const SliceContext& /*slice*/) override {
    for_each_part([&](Index n, std::size_t which, Index first_channel) {
      const Blocked part = setup_.input(which);
      copy({part, n, 0}, at.inputs[which], {setup_.output(), n, first_channel}, at.output,
           part.shape.c);
    });
  }

  void backward(const Operands& at, const SliceContext& /*slice*/) override {
    for_each_part([&](Index n, std::size_t which, Index first_channel) {
      const Blocked part = setup_.input(which);
      copy({setup_.output(), n, first_channel}, at.output_gradient, {part, n, 0},
           at.input_gradients[which], part.shape.c);
    });
  }

 private:
  struct Place {
    Blocked tensor;
    Index n;
    Index first_channel;

    Index channel(Index c) const { return tensor.channel_at(n, first_channel + c); }
    bool starts_block() const { return first_channel % tensor.lanes == 0; }
  };

  template <class Visit>
  void for_each_part(const Visit& visit) const {
    parallel_for(setup_.spec.output.n, [&](Index n) {
      Index first_channel = 0;
      for (std::size_t which = 0; which < setup_.spec.inputs.size(); ++which) {
        visit(n, which, first_channel);
        first_channel += setup_.spec.inputs[which].c;
      }
    });
  }

  static void copy(Place from, const float* source, Place to, float* target, Index channels) {
    const Index lanes = to.tensor.lanes;
    const Index pixels = to.tensor.shape.pixels();
    const Index whole = from.starts_block() && to.starts_block() ? channels / lanes * lanes : 0;
    std::copy_n(source + from.channel(0), whole * pixels, target + to.channel(0));
    // Whoever writes a tensor's last channel zeroes the lanes after it.
    const bool last = to.first_channel + channels == to.tensor.shape.c;
    const Index end = last ? to.tensor.padded_channels() - to.first_channel : channels;
    for (Index c = whole; c < end; ++c) {
      for (Index i = 0; i < pixels * lanes; i += lanes) {
        target[to.channel(c) + i] = c < channels ? source[from.channel(c) + i] : 0;
      }
    }
  }

  Setup setup_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Relu& op, const Setup& setup) {
  return std::make_unique<ReluKernel>(op, setup);
}
std::unique_ptr<Kernel> make_kernel(const Add& /*op*/, const Setup& setup) {
  return std::make_unique<AddKernel>(setup);
}
std::unique_ptr<Kernel> make_kernel(const Dropout& /*op*/, const Setup& setup) {
  return std::make_unique<DropoutKernel>(setup);
}
std::unique_ptr<Kernel> make_kernel(const Concat& /*op*/, const Setup& setup) {
  return std::make_unique<ConcatKernel>(setup);
}

}  // namespace trainerd::cpu
