// A HostBackend works in the host's memory, and its work is done when a call returns.
#pragma once

#include "kernels/backend.h"
#include "kernels/update.h"

namespace trainerd::inline kernels {

class HostBackend : public Backend {
 public:
  virtual bool all_finite(std::span<const float> values) const = 0;
  virtual void update(const Update& update) const = 0;
  // Here the gradient is the product of `factors`, which is never held in memory whole.
  virtual void update_by_factors(const Update& update, const Factors& factors) const = 0;

  Pages allocate(Index bytes) const final { return Pages(bytes); }
  void clear(std::span<std::byte> bytes) const final;
  void finish() const final {}
  // Rows are unblocked, because the CPUs of one job may differ in their layouts.
  Index factor_row_bytes(Shape sample) const final { return sample.sample_size() * kFloatBytes; }
  void add_tensor(std::span<const float> tensor, std::span<float> total) const override {
    accumulate(tensor, total);
  }
  void add_as_fixed_point(std::span<const float> values, float limit,
                          std::span<std::int64_t> totals, ErrorFlag* out_of_range) const final;
  void take_from_fixed_point(std::span<std::int64_t> totals, std::span<float> values) const final;
  void blend(std::span<const Blend> pieces, std::span<const float> source,
             std::span<float> target) const final;
  void sum_piece_squares(std::span<const Blend> pieces, std::span<const float> values,
                         std::span<double> sums) const final;
  void run_low_rank(LowRankPass pass, std::span<const LowRankPiece> pieces,
                    const LowRankMemory& memory) const final {
    run_low_rank_on_host(pass, pieces, memory);
  }

 private:
  void copy_bytes(const void* from, void* to, std::size_t bytes) const final;
};

}  // namespace trainerd::inline kernels
