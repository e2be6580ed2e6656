#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/memory.h"
#include "kernels/kernel.h"
#include "kernels/update.h"

namespace trainerd {

// A word in a back end's memory, which its work sets to 1 and never clears.
using Alarm = std::int32_t;

// Where kernels run. Work is done in the order in which it is given, but perhaps only after the
// call has returned, and in memory that the host cannot read.
class Backend {
 public:
  virtual ~Backend() = default;

  // Names all that the bits of a result depend on, such as libraries and the instruction set.
  virtual std::string description() const = 0;

  // Planning. None of this touches tensor memory. Fusion offers its candidates to why_unsupported.
  virtual std::optional<std::string> why_unsupported(const Op& op) const = 0;
  virtual Index tensor_bytes(Shape shape) const = 0;
  virtual std::unique_ptr<Kernel> prepare(const KernelSpec& spec) const = 0;

  // Zeroed.
  virtual Pages allocate(Index bytes) const = 0;
  // Either side may be the host's memory.
  template <class T>
  void copy(std::span<const std::type_identity_t<T>> from, std::span<T> to) const {
    copy_bytes(from.data(), to.data(), from.size_bytes());
  }
  virtual void clear(std::span<std::byte> bytes) const = 0;
  // Returns once all work is done.
  virtual void finish() const = 0;

  // Between plain NCHW on the host and the back end's own layout and precision. These finish.
  virtual void import_tensor(Shape shape, const float* plain, float* tensor) const = 0;
  virtual void export_tensor(Shape shape, const float* tensor, float* plain) const = 0;
  virtual void add_tensor(std::span<const float> tensor, std::span<float> total) const = 0;

  // A factor's row for one sample. Their product has the same bits on all back ends of a kind.
  virtual Index factor_row_bytes(Shape sample) const = 0;
  virtual void multiply_factors(const Factors& factors, float* gradient) const = 0;

  // Flat buffers. kernels/fixed_point.h defines the last two.
  virtual void accumulate(std::span<const float> values, std::span<float> totals) const = 0;
  virtual void add_as_fixed_point(std::span<const float> values, float limit,
                                  std::span<std::int64_t> totals, Alarm* misfit) const = 0;
  virtual void take_from_fixed_point(std::span<std::int64_t> totals,
                                     std::span<float> values) const = 0;
  // The pieces and the sums are in the back end's memory too. A sum has a fixed order.
  virtual void blend(std::span<const Blend> pieces, std::span<const float> source,
                     std::span<float> target) const = 0;
  virtual void sum_piece_squares(std::span<const Blend> pieces, std::span<const float> values,
                                 std::span<double> sums) const = 0;

 private:
  virtual void copy_bytes(const void* from, void* to, std::size_t bytes) const = 0;
};

}  // namespace trainerd
