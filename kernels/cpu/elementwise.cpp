// These ops touch each element once: activations that were not fused, scaling and dropout.

#include "base/parallel.h"
#include "kernels/cpu/kernels.h"

namespace trainerd::inline kernels::cpu {
namespace {

class ReluKernel final : public Kernel {
 public:
  ReluKernel(const Relu& op, const Setup& setup)
      : simd_(setup.simd), ceiling_(op.ceiling), size_(setup.output().size()) {}

  Needs needs() const override { return {.backward_reads_output = true, .recomputes = true}; }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    parallel_pieces(size_, [&](Range r) {
      simd_.relu(ceiling_, io.inputs[0] + r.begin, r.size() / simd_.pitch, io.output + r.begin);
    });
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    parallel_pieces(size_, [&](Range r) {
      simd_.relu_backward(ceiling_, io.output + r.begin, io.output_gradient + r.begin,
                          r.size() / simd_.pitch, io.input_gradients[0] + r.begin);
    });
  }

 private:
  const Simd& simd_;
  float ceiling_;
  Index size_;
};

class ActivationKernel final : public Kernel {
 public:
  ActivationKernel(const Activation& op, const Setup& setup)
      : simd_(setup.simd), kind_(op.kind), tensor_(setup.output()) {}

  Needs needs() const override {
    return {.backward_reads_inputs = kFirstInput, .recomputes = true};
  }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    parallel_pieces(tensor_.size(), [&](Range r) {
      simd_.activate(kind_, io.inputs[0] + r.begin, r.size() / simd_.pitch, io.output + r.begin);
    });
    if (kind_ == Activation::Kind::sigmoid || kind_ == Activation::Kind::hard_sigmoid)
      tensor_.clear_padding(io.output);
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    parallel_pieces(tensor_.size(), [&](Range r) {
      simd_.activate_backward(kind_, io.inputs[0] + r.begin, io.output_gradient + r.begin,
                              r.size() / simd_.pitch, io.input_gradients[0] + r.begin);
    });
  }

 private:
  const Simd& simd_;
  Activation::Kind kind_;
  Blocked tensor_;
};

class ScaleKernel final : public Kernel {
 public:
  ScaleKernel(const Scale& op, const Setup& setup)
      : op_(op), simd_(setup.simd), tensor_(setup.output()) {}

  Needs needs() const override { return {.recomputes = true}; }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    apply(op_.offset, io.inputs[0], io.output);
    tensor_.clear_padding(io.output);
  }
  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    apply(0, io.output_gradient, io.input_gradients[0]);
  }

 private:
  void apply(float offset, const float* from, float* to) const {
    parallel_pieces(tensor_.size(), [&](Range r) {
      simd_.scale_and_shift(in_all_lanes(op_.factor), in_all_lanes(offset), from + r.begin,
                            r.size() / simd_.pitch, to + r.begin);
    });
  }

  Scale op_;
  const Simd& simd_;
  Blocked tensor_;
};

// Dropout stores no mask, because the backward pass can draw the same one again.
class DropoutKernel final : public Kernel {
 public:
  explicit DropoutKernel(Setup setup) : setup_(std::move(setup)) {}

  Needs needs() const override { return {.recomputes = true}; }

  void forward(const Operands& io, const SliceContext& slice) override {
    apply_mask(slice, io.inputs[0], io.output);
  }
  void backward(const Operands& io, const SliceContext& slice) override {
    apply_mask(slice, io.output_gradient, io.input_gradients[0]);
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

class DropPathKernel final : public Kernel {
 public:
  DropPathKernel(const DropPath& op, Setup setup) : op_(op), setup_(std::move(setup)) {}

  Needs needs() const override { return {.recomputes = true}; }

  void forward(const Operands& io, const SliceContext& slice) override {
    apply(slice, io.inputs[0], io.output);
  }
  void backward(const Operands& io, const SliceContext& slice) override {
    apply(slice, io.output_gradient, io.input_gradients[0]);
  }

 private:
  void apply(const SliceContext& slice, const float* from, float* to) const {
    const Blocked tensor = setup_.output();
    parallel_for(tensor.planes(), [&](Index plane) {
      const float factor = drop_path_factor(op_, setup_.spec.training, setup_.spec.layer, slice,
                                            plane / tensor.blocks());
      const Index offset = plane * tensor.plane_size();
      setup_.simd.scale_and_shift(in_all_lanes(factor), in_all_lanes(0), from + offset,
                                  tensor.shape.pixels(), to + offset);
    });
  }

  DropPath op_;
  Setup setup_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Relu& op, const Setup& setup) {
  return std::make_unique<ReluKernel>(op, setup);
}
std::unique_ptr<Kernel> make_kernel(const Activation& op, const Setup& setup) {
  return std::make_unique<ActivationKernel>(op, setup);
}
std::unique_ptr<Kernel> make_kernel(const Scale& op, const Setup& setup) {
  return std::make_unique<ScaleKernel>(op, setup);
}
std::unique_ptr<Kernel> make_kernel(const Dropout& /*op*/, const Setup& setup) {
  return std::make_unique<DropoutKernel>(setup);
}
std::unique_ptr<Kernel> make_kernel(const DropPath& op, const Setup& setup) {
  return std::make_unique<DropPathKernel>(op, setup);
}

}  // namespace trainerd::inline kernels::cpu
