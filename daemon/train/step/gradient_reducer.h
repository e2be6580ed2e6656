// A GradientReducer adds up a step's gradients and batch-norm statistics, first over this worker's
// slices and then over all workers. During the last slice, it starts each bucket's all-reduce as
// soon as the backward pass has filled that bucket.
//
// With --deterministic it adds in fixed point, so that the order of the slices does not matter.
//
// A large dense layer may send its two factors (inputs and output gradients) instead. Each worker
// fills the rows of its own samples and zeroes the rest, so an integer all-reduce gathers them.
//
// With PowerSGD, each filled bucket is compressed instead, and no layer sends factors.
#pragma once

#include <map>
#include <vector>

#include "base/memory.h"
#include "daemon/train/step/power_sgd.h"

namespace trainerd::train {

class GradientReducer {
 public:
  struct Options {
    bool fixed_point = false;
    bool overlap = true;
    Index max_own_slices = 1;
    bool travels_as_bf16 = false;
    FactorCosts factors{};
    double flops = 0;  // A worker multiplies factors at about this speed.
    // The optimizer takes the factors as they are, so their range of `values` is never written.
    bool keeps_factors = false;
    // This is the backward pass's speed in FLOP/s. Above 0, a layer sends factors only if that
    // beats an all-reduce of its whole gradient that overlaps the backward pass.
    double backward_flops = 0;
    Index slice_samples = 0;  // A full slice has this many samples.
  };

  static Index memory_bytes(const Model& model, const Options& options);

  GradientReducer(const Model& model, const Backend& backend, const Options& options);

  // Each slice writes its gradients here. In the end this holds the sums, but for `kept_factors`.
  std::span<float> values() const { return values_.as<float>(); }
  const std::vector<Bucket>& buckets() const { return buckets_; }
  bool is_kept(const Bucket& bucket) const {
    return options_.keeps_factors && bucket.factored != nullptr;
  }
  std::vector<FactoredWeight> kept_factors() const;

  // Chooses the buckets again. All workers must do so between the same two steps.
  void fit_to(NetworkSpeed network, int workers);
  // Null means whole gradients. All workers must switch between the same two steps.
  void compress_with(PowerSgd* compressor);
  PowerSgd* compressor() const { return compressor_; }
  // Returns the bytes that a step of whole gradients and factors all-reduces.
  Index uncompressed_bytes() const;
  // The workers have changed, so the reducer counts as alone until the next `fit_to`.
  void forget_peers() { has_peers_ = false; }
  // Makes room for more slices than the options said.
  void reserve(Index own_slices);

  // `too_large` is set if one of this worker's gradients does not fit in fixed point.
  void begin_step(Index samples, Index all_slices, Index own_slices, Reducer& reducer,
                  ErrorFlag* too_large);
  // Says where the backward pass puts this layer's factors. It is empty for most layers.
  FactorRows factor_rows(const Node& node, Index first_sample) const;
  // The current slice's gradients are final from `offset` to the end of the buffer.
  void reduce_ready_buckets(Index offset);
  // Returns the offset that the backward pass must reach before `reduce_ready_buckets` can start an
  // all-reduce. It is 0 if this slice overlaps none, because then one call at its end is enough.
  Index awaited_offset() const;
  void end_slice();
  void finish_all_reduce();
  double finish_seconds() const { return finish_seconds_; }
  // Forgets a step that did not finish.
  void discard_step();

 private:
  void set_buckets(std::vector<Bucket> uncompressed);
  Index rows_bytes(Value value, Index samples) const;
  // Returns this step's rows: all the inputs, and then all the output gradients.
  std::span<std::byte> bytes_of(const Node& node) const;
  Factors factors_of(const Node& node) const;

  bool is_last_slice() const { return slice_ + 1 == own_slices_; }
  void accumulate(Range range);
  void start_next_all_reduce();
  void start_all_reduce(const Bucket& bucket);

  const Model& model_;
  const Backend& backend_;
  Options options_;
  PowerSgd* compressor_ = nullptr;
  std::vector<Bucket> uncompressed_buckets_;
  std::vector<Bucket> buckets_;
  std::map<const Node*, Pages> rows_;
  Pages values_;
  Pages totals_;  // It holds the earlier slices in floats, or all slices in fixed point.
  bool has_peers_ = false;

  Reducer* reducer_ = nullptr;
  ErrorFlag* too_large_ = nullptr;
  float limit_ = 0;
  Index samples_ = 0;
  Index own_slices_ = 0;
  Index slice_ = 0;
  std::size_t ready_ = 0;  // This counts the buckets that the current slice has filled.
  std::size_t started_ = 0;
  double finish_seconds_ = 0;
};

}  // namespace trainerd::train
