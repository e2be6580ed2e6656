#pragma once

#include <map>
#include <vector>

#include "base/memory.h"
#include "comm/reducer.h"
#include "daemon/worker/sum_layout.h"
#include "models/optimizer.h"

namespace trainerd {

// Adds up a step's gradients and statistics over this worker's slices and over all workers. During
// the last slice, each bucket leaves as soon as the backward pass has filled it.
//
// Normally the sum is in floats. In fixed point it has no order, so that it is the same however the
// slices were shared out.
//
// Of a factored layer, each worker fills its own samples' rows and leaves zeros in the others. So a
// sum of their bits as integers gathers them, exactly and whatever the shares.
class StepSum {
 public:
  struct Options {
    bool fixed_point = false;
    bool overlap = true;
    Index most_own_slices = 1;
    bool travels_as_bf16 = false;
    FactorTerms factors{};
    double flops = 0;  // What a worker multiplies factors at, nominally.
    // The update takes them as they are, and their range of the sum stays untouched.
    bool keeps_factors = false;
  };

  static Index memory_bytes(const Model& model, const Options& options);

  StepSum(const Model& model, const Backend& backend, const Options& options);

  // Where a slice writes its terms. After `finish` it holds the whole sum, but for `kept_factors`.
  std::span<float> values() const { return values_.as<float>(); }
  const std::vector<Bucket>& buckets() const { return buckets_; }
  bool is_kept(const Bucket& bucket) const {
    return options_.keeps_factors && bucket.factored != nullptr;
  }
  std::vector<FactoredWeight> kept_factors() const;

  // Between steps, and on all workers alike.
  void fit_to(LinkSpeed link, int workers);
  // Makes room for more slices than it was made for.
  void reserve(Index own_slices);

  // `misfit` is raised if one of this worker's terms does not fit the fixed point.
  void begin(Index samples, Index all_slices, Index own_slices, Reducer& reducer, Alarm* misfit);
  // Where the backward pass of a slice is to put this layer's factors. Empty for most layers.
  FactorRows rows_for(const Node& node, Index first_sample) const;
  // The current slice's terms are final from `offset` on.
  void complete_from(Index offset);
  void end_slice();
  void finish();
  // Forgets a step that did not get to its finish.
  void drop();

 private:
  void take_buckets(std::vector<Bucket> buckets);
  Index rows_bytes(Value value, Index samples) const;
  // This step's rows: all inputs, and then all gradients.
  std::span<std::byte> bytes_of(const Node& node) const;
  Factors factors_of(const Node& node) const;

  bool is_last_slice() const { return slice_ + 1 == own_slices_; }
  void take_in(Range range);
  void send(const Bucket& bucket);

  const Model& model_;
  const Backend& backend_;
  Options options_;
  std::vector<Bucket> buckets_;
  std::map<const Node*, Pages> rows_;
  Pages values_;
  Pages totals_;  // Of earlier slices in floats, or of all slices in fixed point.

  Reducer* reducer_ = nullptr;
  Alarm* misfit_ = nullptr;
  float limit_ = 0;
  Index samples_ = 0;
  Index own_slices_ = 0;
  Index slice_ = 0;
  std::size_t taken_ = 0;  // Buckets, of the current slice.
  std::size_t sent_ = 0;
};

}  // namespace trainerd
