#pragma once

#include <vector>

#include "base/memory.h"
#include "comm/reducer.h"
#include "kernels/backend.h"
#include "models/model.h"

namespace trainerd {

// The ranges in which a step's sum is exchanged, last layers first. They follow from the model
// alone, so all workers cut alike.
std::vector<Range> buckets_of(const Model& model);

// Adds up a step's gradients and statistics over this worker's slices and over all workers. During
// the last slice, each bucket leaves as soon as the backward pass has filled it.
//
// Normally the sum is in floats. In fixed point it has no order, so that it is the same however the
// slices were shared out.
class StepSum {
 public:
  struct Options {
    bool fixed_point = false;
    bool overlap = true;
    Index most_own_slices = 1;
  };

  static Index memory_bytes(const Model& model, const Options& options);

  StepSum(const Model& model, const Backend& backend, const Options& options);

  // Where a slice writes its terms. After `finish` it holds the whole sum.
  std::span<float> values() const { return values_.as<float>(); }

  // Makes room for more slices than it was made for.
  void reserve(Index own_slices);
  // `misfit` is raised if one of this worker's terms does not fit the fixed point.
  void begin(Index all_slices, Index own_slices, Reducer& reducer, Alarm* misfit);
  // The current slice's terms are final from `offset` on.
  void complete_from(Index offset);
  void end_slice();
  void finish();
  // Forgets a step that did not get to its finish.
  void drop();

 private:
  bool is_last_slice() const { return slice_ + 1 == own_slices_; }
  void take_in(Range bucket);
  void send(Range bucket);

  const Backend& backend_;
  Options options_;
  std::vector<Range> buckets_;
  Pages values_;
  Pages totals_;  // Of earlier slices in floats, or of all slices in fixed point.

  Reducer* reducer_ = nullptr;
  Alarm* misfit_ = nullptr;
  float limit_ = 0;
  Index own_slices_ = 0;
  Index slice_ = 0;
  std::size_t taken_ = 0;  // Buckets, of the current slice.
  std::size_t sent_ = 0;
};

}  // namespace trainerd
