// These kernels pair a tensor with another of its shape, or each of its planes with one vector:
// add, multiply and the mean.

#include <algorithm>

#include "base/parallel.h"
#include "kernels/cpu/kernels.h"

namespace trainerd::inline kernels::cpu {
namespace {

constexpr LaneValues kZeros{};

class PlaneKernel : public Kernel {
 public:
  explicit PlaneKernel(const Setup& setup)
      : simd_(setup.simd), tensor_(setup.input()), pixels_(tensor_.shape.pixels()) {}

 protected:
  // This calls visit(offset of a plane, offset of its vector in a tensor of one pixel).
  template <class Visit>
  void for_each_plane(const Visit& visit) const {
    parallel_for(tensor_.planes(),
                 [&](Index i) { visit(i * tensor_.plane_size(), i * tensor_.pitch); });
  }

  LaneValues read_vector(const float* stored) const {
    LaneValues values{};
    simd_.widen(stored, 0, 1, values.data(), 0);
    return values;
  }
  void write_vector(const LaneValues& values, float* stored, float factor = 1) const {
    simd_.fill_plane(values, factor, 1, stored);
  }

  const Simd& simd_;
  Blocked tensor_;
  Index pixels_;
};

class AddKernel final : public PlaneKernel {
 public:
  using PlaneKernel::PlaneKernel;

  Needs needs() const override { return {.recomputes = true}; }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    parallel_pieces(tensor_.size(), [&](Range r) {
      simd_.add_planes(io.inputs[0] + r.begin, io.inputs[1] + r.begin, r.size() / simd_.pitch,
                       io.output + r.begin);
    });
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    parallel_pieces(tensor_.size(), [&](Range r) {
      for (float* gradient : io.input_gradients) {
        std::copy_n(io.output_gradient + r.begin, r.size(), gradient + r.begin);
      }
    });
  }
};

class AddVectorKernel final : public PlaneKernel {
 public:
  using PlaneKernel::PlaneKernel;

  Needs needs() const override { return {.recomputes = true}; }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    const LaneValues ones = in_all_lanes(1);
    for_each_plane([&](Index plane, Index vector) {
      simd_.scale_and_shift(ones, read_vector(io.inputs[1] + vector), io.inputs[0] + plane, pixels_,
                            io.output + plane);
    });
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    for_each_plane([&](Index plane, Index vector) {
      std::copy_n(io.output_gradient + plane, tensor_.plane_size(), io.input_gradients[0] + plane);
      write_vector(simd_.sum_plane(io.output_gradient + plane, pixels_),
                   io.input_gradients[1] + vector);
    });
  }
};

class MultiplyKernel final : public PlaneKernel {
 public:
  using PlaneKernel::PlaneKernel;

  Needs needs() const override { return {.backward_reads_inputs = kAllInputs, .recomputes = true}; }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    multiply(io.inputs[0], io.inputs[1], io.output);
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    multiply(io.output_gradient, io.inputs[1], io.input_gradients[0]);
    multiply(io.output_gradient, io.inputs[0], io.input_gradients[1]);
  }

 private:
  void multiply(const float* a, const float* b, float* product) const {
    parallel_pieces(tensor_.size(), [&](Range r) {
      simd_.multiply_planes(a + r.begin, b + r.begin, r.size() / simd_.pitch, product + r.begin);
    });
  }
};

class MultiplyByVectorKernel final : public PlaneKernel {
 public:
  using PlaneKernel::PlaneKernel;

  Needs needs() const override { return {.backward_reads_inputs = kAllInputs, .recomputes = true}; }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    for_each_plane([&](Index plane, Index vector) {
      simd_.scale_and_shift(read_vector(io.inputs[1] + vector), kZeros, io.inputs[0] + plane,
                            pixels_, io.output + plane);
    });
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    for_each_plane([&](Index plane, Index vector) {
      const float* given = io.output_gradient + plane;
      write_vector(simd_.dot_planes(given, io.inputs[0] + plane, pixels_),
                   io.input_gradients[1] + vector);
      simd_.scale_and_shift(read_vector(io.inputs[1] + vector), kZeros, given, pixels_,
                            io.input_gradients[0] + plane);
    });
  }
};

class MeanKernel final : public PlaneKernel {
 public:
  using PlaneKernel::PlaneKernel;

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    for_each_plane([&](Index plane, Index vector) {
      write_vector(simd_.sum_plane(io.inputs[0] + plane, pixels_), io.output + vector, share());
    });
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    for_each_plane([&](Index plane, Index vector) {
      simd_.fill_plane(read_vector(io.output_gradient + vector), share(), pixels_,
                       io.input_gradients[0] + plane);
    });
  }

 private:
  float share() const { return 1 / static_cast<float>(pixels_); }
};

bool broadcasts(const Setup& setup) { return setup.spec.inputs[1] != setup.spec.output; }

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Add& /*op*/, const Setup& setup) {
  if (broadcasts(setup)) return std::make_unique<AddVectorKernel>(setup);
  return std::make_unique<AddKernel>(setup);
}
std::unique_ptr<Kernel> make_kernel(const Multiply& /*op*/, const Setup& setup) {
  if (broadcasts(setup)) return std::make_unique<MultiplyByVectorKernel>(setup);
  return std::make_unique<MultiplyKernel>(setup);
}
std::unique_ptr<Kernel> make_kernel(const Mean& /*op*/, const Setup& setup) {
  return std::make_unique<MeanKernel>(setup);
}

}  // namespace trainerd::inline kernels::cpu
