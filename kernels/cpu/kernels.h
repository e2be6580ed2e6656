// This declares the CPU's kernel for each op, and what all of them are made from.
#pragma once

#include <memory>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/simd.h"

namespace trainerd::inline kernels::cpu {

struct Setup {
  KernelSpec spec;
  const Simd& simd;
  CpuOptions options;

  Blocked input(std::size_t which = 0) const { return simd.blocked(spec.inputs[which]); }
  Blocked output() const { return simd.blocked(spec.output); }
};

std::unique_ptr<Kernel> make_kernel(const Conv& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Dense& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const TokenDense& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const BatchNorm& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const LayerNorm& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Attention& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Pool& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Mean& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Resize& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Dropout& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const DropPath& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Relu& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Activation& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Scale& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Add& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Multiply& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Concat& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Learned& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const SoftmaxCrossEntropy& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const ElementwiseLoss& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const StridedView& view, const Setup& setup);

template <Rearrangement AnOp>
std::unique_ptr<Kernel> make_kernel(const AnOp& op, const Setup& setup) {
  return make_kernel(op.view(setup.spec.inputs[0]), setup);
}

// This says whether the op's kernel has the spec's form.
bool has_form(const Conv& op, const Setup& setup);

// These implement the HostBackend methods of the same names.
void multiply_factors(const Simd& simd, const Factors& factors, float* gradient);
void update_by_factors(const Simd& simd, const Update& update, const Factors& factors);

}  // namespace trainerd::inline kernels::cpu
