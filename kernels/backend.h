// A back end runs kernels: the CPU, a GPU, or the plain reference. Like a CUDA stream, it keeps its
// work in order but may finish it after the call returns, in memory that the host cannot read.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/memory.h"
#include "kernels/kernel.h"
#include "kernels/low_rank.h"
#include "kernels/update.h"

namespace trainerd::inline kernels {

// This flag lives in a back end's memory. Kernels set it to 1 and never clear it.
using ErrorFlag = std::int32_t;

class Device;

class Backend {
 public:
  virtual ~Backend() = default;

  // The description names the hardware and the libraries for people.
  virtual std::string description() const = 0;
  // The fingerprint names all that affects rounding. Checkpoints save it, and --deterministic
  // refuses workers whose fingerprints differ.
  virtual std::string fingerprint() const { return description(); }

  // This is null unless the back end is a GPU.
  virtual const Device* as_device() const { return nullptr; }

  // The planner calls these three, which touch no tensor memory.
  virtual std::optional<std::string> why_unsupported(const Op& op) const = 0;
  virtual Index tensor_bytes(Shape shape) const = 0;
  virtual std::unique_ptr<Kernel> prepare(const KernelSpec& spec) const = 0;
  // This says if every plan of a fused model should use the spec's form.
  virtual bool fuses(const KernelSpec& /*spec*/) const { return false; }

  // Only a back end whose kernels ask for Needs::weights has a converter.
  virtual std::unique_ptr<WeightConverter> make_weight_converter(
      const std::vector<WeightPlaces>& /*layers*/, const WeightMemory& /*memory*/,
      WeightLaunches /*launches*/) const {
    return nullptr;
  }

  // New memory holds zeros.
  virtual Pages allocate(Index bytes) const = 0;
  // Either side may be the host's memory.
  template <class T>
  void copy(std::span<const std::type_identity_t<T>> from, std::span<T> to) const {
    copy_bytes(from.data(), to.data(), from.size_bytes());
  }
  virtual void clear(std::span<std::byte> bytes) const = 0;
  // This waits until all work is done, like torch.cuda.synchronize().
  virtual void finish() const = 0;

  // These two convert between NCHW floats on the host and the back end's layout, and then wait.
  virtual void import_tensor(Shape shape, const float* plain, float* tensor) const = 0;
  virtual void export_tensor(Shape shape, const float* tensor, float* plain) const = 0;
  virtual void add_tensor(std::span<const float> tensor, std::span<float> total) const = 0;

  // kernels/factors.h explains factors. Back ends of one kind give the same bits for their product.
  virtual Index factor_row_bytes(Shape sample) const = 0;
  virtual void multiply_factors(const Factors& factors, float* gradient) const = 0;

  virtual void accumulate(std::span<const float> values, std::span<float> totals) const = 0;
  // This truncates and adds `values`. One that is NaN or past `limit` sets the flag instead.
  virtual void add_as_fixed_point(std::span<const float> values, float limit,
                                  std::span<std::int64_t> totals,
                                  ErrorFlag* out_of_range) const = 0;
  // This leaves zeros in `totals`, for the next sum.
  virtual void take_from_fixed_point(std::span<std::int64_t> totals,
                                     std::span<float> values) const = 0;
  // `pieces` and `sums` are in the back end's memory too. Each sum has a fixed order.
  virtual void blend(std::span<const Blend> pieces, std::span<const float> source,
                     std::span<float> target) const = 0;
  virtual void sum_piece_squares(std::span<const Blend> pieces, std::span<const float> values,
                                 std::span<double> sums) const = 0;
  virtual void run_low_rank(LowRankPass pass, std::span<const LowRankPiece> pieces,
                            const LowRankMemory& memory) const = 0;

 private:
  virtual void copy_bytes(const void* from, void* to, std::size_t bytes) const = 0;
};

}  // namespace trainerd::inline kernels
