#pragma once

#include <memory>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/simd.h"

namespace trainerd::cpu {

// What every CPU kernel is made from.
struct Setup {
  KernelSpec spec;
  const Simd& simd;
  CpuOptions options;

  Blocked input(std::size_t which = 0) const { return {spec.inputs[which], simd.lanes}; }
  Blocked output() const { return {spec.output, simd.lanes}; }
};

// A max pool remembers each winner in one byte.
constexpr Index kMostMaxPoolCells = 256;

std::unique_ptr<Kernel> make_kernel(const Conv& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Dense& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const BatchNorm& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Pool& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Dropout& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Relu& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Add& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Concat& op, const Setup& setup);
std::unique_ptr<Kernel> make_kernel(const SoftmaxCrossEntropy& op, const Setup& setup);

}  // namespace trainerd::cpu
