#include "daemon/worker/step_sum.h"

#include "base/error.h"
#include "kernels/fixed_point.h"

namespace trainerd {
namespace {

// Smaller buckets would pay mostly for latency. Larger ones would grow MPI's own buffers.
constexpr Index kShortestBucket = (Index{1} << 20) / kFloatBytes;
constexpr Index kLongestBucket = (Index{16} << 20) / kFloatBytes;

Index totals_bytes(const Model& model, bool fixed_point) {
  return model.summed_size * (fixed_point ? Index{sizeof(std::int64_t)} : kFloatBytes);
}

}  // namespace

std::vector<Range> buckets_of(const Model& model) {
  std::vector<Range> buckets;
  Index end = model.summed_size;
  for (auto tensor = model.tensors.rbegin(); tensor != model.tensors.rend(); ++tensor) {
    const Index begin = tensor->offset;
    if (!tensor->is_learned() || (end - begin < kShortestBucket && begin > 0)) continue;
    const Index length = ceil_div(end - begin, ceil_div(end - begin, kLongestBucket));
    for (; end > begin; end = buckets.back().begin) {
      buckets.push_back({std::max(begin, end - length), end});
    }
  }
  return buckets;
}

Index StepSum::memory_bytes(const Model& model, bool fixed_point, Index own_slices) {
  // Pages that are never touched cost nothing.
  const bool uses_totals = fixed_point || own_slices > 1;
  return model.summed_size * kFloatBytes + (uses_totals ? totals_bytes(model, fixed_point) : 0);
}

StepSum::StepSum(const Model& model, const Backend& backend, Exchange& exchange,
                 const Options& options)
    : backend_(backend),
      exchange_(exchange),
      options_(options),
      buckets_(buckets_of(model)),
      values_(model.summed_size * kFloatBytes),
      totals_(totals_bytes(model, options.fixed_point)) {}

void StepSum::begin(Index all_slices, Index own_slices) {
  limit_ = fixed_point_limit(all_slices);
  own_slices_ = own_slices;
  slice_ = 0;
  taken_ = sent_ = 0;
  all_fit_ = true;
  if (own_slices == 0) std::fill(values().begin(), values().end(), 0.0F);
}

void StepSum::complete_from(Index offset) {
  for (; taken_ < buckets_.size() && buckets_[taken_].begin >= offset; ++taken_) {
    take_in(buckets_[taken_]);
    if (is_last_slice() && options_.overlap) send(buckets_[sent_++]);
  }
}

void StepSum::end_slice() {
  ensure(taken_ == buckets_.size(), "a slice completes every bucket");
  taken_ = 0;
  ++slice_;
}

void StepSum::take_in(Range bucket) {
  const std::span<float> terms = part(values(), bucket);
  if (options_.fixed_point) {
    all_fit_ &= add_as_fixed_point(terms, limit_, part(totals_.as<std::int64_t>(), bucket));
    return;
  }
  if (own_slices_ == 1) return;
  const std::span<float> earlier = part(totals_.as<float>(), bucket);
  if (slice_ == 0) {
    std::copy(terms.begin(), terms.end(), earlier.begin());
  } else if (is_last_slice()) {
    backend_.accumulate(earlier, terms);
  } else {
    backend_.accumulate(terms, earlier);
  }
}

void StepSum::send(Range bucket) {
  last_ticket_ =
      exchange_.start(options_.fixed_point ? Sum{part(totals_.as<std::int64_t>(), bucket)}
                                           : Sum{part(values(), bucket)});
}

bool StepSum::finish() {
  ensure(slice_ == own_slices_, "all slices are in the sum");
  while (sent_ < buckets_.size()) send(buckets_[sent_++]);
  exchange_.wait(last_ticket_);
  if (options_.fixed_point) take_from_fixed_point(totals_.as<std::int64_t>(), values());
  return all_fit_;
}

}  // namespace trainerd
