#include "daemon/worker/step_sum.h"

#include "base/error.h"
#include "kernels/fixed_point.h"
#include "kernels/update.h"

namespace trainerd {
namespace {

// Smaller buckets would pay mostly for latency. Larger ones would grow MPI's own buffers.
constexpr Index kShortestBucket = (Index{1} << 20) / kFloatBytes;
constexpr Index kLongestBucket = (Index{16} << 20) / kFloatBytes;

Index totals_bytes(const Model& model, const StepSum::Options& options) {
  if (options.fixed_point) return model.summed_size * Index{sizeof(std::int64_t)};
  return options.most_own_slices > 1 ? model.summed_size * kFloatBytes : 0;
}

}  // namespace

std::vector<Range> buckets_of(const Model& model) {
  std::vector<Range> buckets;
  Index end = model.summed_size;
  for (auto tensor = model.tensors.rbegin(); tensor != model.tensors.rend(); ++tensor) {
    const Index begin = tensor->offset;
    if (!tensor->is_learned() || (end - begin < kShortestBucket && begin > 0)) continue;
    const Index parts = ceil_div(end - begin, kLongestBucket);
    const Index length = round_up(ceil_div(end - begin, parts), kGrainLength);
    for (; end > begin; end = buckets.back().begin) {
      buckets.push_back({std::max(begin, end - length), end});
    }
  }
  return buckets;
}

Index StepSum::memory_bytes(const Model& model, const Options& options) {
  return model.summed_size * kFloatBytes + totals_bytes(model, options);
}

StepSum::StepSum(const Model& model, const Backend& backend, const Options& options)
    : backend_(backend),
      options_(options),
      buckets_(buckets_of(model)),
      values_(backend.allocate(model.summed_size * kFloatBytes)),
      totals_(backend.allocate(totals_bytes(model, options))) {}

void StepSum::reserve(Index own_slices) {
  options_.most_own_slices = std::max(options_.most_own_slices, own_slices);
  if (own_slices > 1 && totals_.as<std::byte>().empty()) {
    totals_ = backend_.allocate(static_cast<Index>(values().size_bytes()));
  }
}

void StepSum::begin(Index all_slices, Index own_slices, Reducer& reducer, Alarm* misfit) {
  ensure(own_slices <= options_.most_own_slices, "there is room to add up the slices");
  reducer_ = &reducer;
  misfit_ = misfit;
  limit_ = fixed_point_limit(all_slices);
  own_slices_ = own_slices;
  slice_ = 0;
  taken_ = sent_ = 0;
  if (own_slices == 0) backend_.clear(values_.as<std::byte>());
}

void StepSum::drop() {
  backend_.clear(values_.as<std::byte>());  // No kernel rewrites the gaps between tensors.
  backend_.clear(totals_.as<std::byte>());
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
    backend_.add_as_fixed_point(terms, limit_, part(totals_.as<std::int64_t>(), bucket), misfit_);
    return;
  }
  if (own_slices_ == 1) return;
  const std::span<float> earlier = part(totals_.as<float>(), bucket);
  if (slice_ == 0) {
    backend_.copy(terms, earlier);
  } else if (is_last_slice()) {
    backend_.accumulate(earlier, terms);
  } else {
    backend_.accumulate(terms, earlier);
  }
}

void StepSum::send(Range bucket) {
  reducer_->start(options_.fixed_point ? Sum{part(totals_.as<std::int64_t>(), bucket)}
                                       : Sum{part(values(), bucket)});
}

void StepSum::finish() {
  ensure(slice_ == own_slices_, "all slices are in the sum");
  while (sent_ < buckets_.size()) send(buckets_[sent_++]);
  reducer_->join();
  if (options_.fixed_point) backend_.take_from_fixed_point(totals_.as<std::int64_t>(), values());
}

}  // namespace trainerd
