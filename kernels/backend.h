#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "kernels/kernel.h"
#include "kernels/update.h"

namespace trainerd {

class Backend {
 public:
  virtual ~Backend() = default;

  // Names all that the bits of a result depend on, such as libraries and the instruction set.
  virtual std::string description() const = 0;

  // Planning. None of this touches tensor memory. Fusion offers its candidates to why_unsupported.
  virtual std::optional<std::string> why_unsupported(const Op& op) const = 0;
  virtual Index tensor_bytes(Shape shape) const = 0;
  virtual std::unique_ptr<Kernel> prepare(const KernelSpec& spec) const = 0;

  // Between plain NCHW and the back end's own layout.
  virtual void import_tensor(Shape shape, const float* plain, float* tensor) const = 0;
  virtual void export_tensor(Shape shape, const float* tensor, float* plain) const = 0;

  // Flat buffers.
  virtual void accumulate(std::span<const float> values, std::span<float> totals) const = 0;
  virtual bool all_finite(std::span<const float> values) const = 0;
  virtual void update(const Update& update) const = 0;
};

}  // namespace trainerd
