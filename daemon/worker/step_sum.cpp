#include "daemon/worker/step_sum.h"

#include "base/error.h"
#include "kernels/fixed_point.h"

namespace trainerd {
namespace {

Index total_bytes_of_each(const StepSum::Options& options) {
  return options.fixed_point           ? Index{sizeof(std::int64_t)}
         : options.most_own_slices > 1 ? kFloatBytes
                                       : 0;
}

}  // namespace

Index StepSum::memory_bytes(const Model& model, const Options& options) {
  const Index each = kFloatBytes + total_bytes_of_each(options);
  Index bytes = model.summed_size * each;
  // Where factors only add to the memory, the slowest link is the worst case.
  FactorTerms terms = options.factors;
  if (!options.keeps_factors && !options.fixed_point) terms.flops_per_byte = 1e9;
  for (const auto& [range, node] : buckets_of(model, terms, std::nullopt)) {
    if (node == nullptr) continue;
    const Index row = model.shapes[node->inputs[0]].size() + model.shapes[node->output].size();
    bytes += options.factors.batch_size * row * kFloatBytes -
             (options.keeps_factors ? range.size() * each : 0);
  }
  return bytes;
}

StepSum::StepSum(const Model& model, const Backend& backend, const Options& options)
    : model_(model),
      backend_(backend),
      options_(options),
      values_(backend.allocate(model.summed_size * kFloatBytes)),
      totals_(backend.allocate(model.summed_size * total_bytes_of_each(options))) {
  // Factors that are multiplied out save a lone worker nothing.
  FactorTerms terms = options.factors;
  if (!options.keeps_factors && !options.fixed_point) terms.batch_size = 0;
  take_buckets(buckets_of(model, terms, std::nullopt));
}

void StepSum::fit_to(LinkSpeed link, int workers) {
  FactorTerms terms = options_.factors;
  // In fixed point the form of a layer's sum shows in its bits, so only shapes may choose it.
  if (!options_.fixed_point) {
    terms.own_samples = ceil_div(terms.batch_size, workers);
    terms.flops_per_byte = options_.flops / link.bytes_per_second;
  }
  take_buckets(buckets_of(model_, terms, link));
}

void StepSum::take_buckets(std::vector<Bucket> buckets) {
  buckets_ = std::move(buckets);
  std::map<const Node*, Pages> old = std::exchange(rows_, {});
  for (const auto& [range, node] : buckets_) {
    if (node == nullptr || rows_.insert(old.extract(node)).inserted) continue;
    const Index samples = options_.factors.batch_size;
    rows_.emplace(node, backend_.allocate(rows_bytes(node->inputs[0], samples) +
                                          rows_bytes(node->output, samples)));
  }
}

Index StepSum::rows_bytes(Value value, Index samples) const {
  return round_up(samples * backend_.factor_row_bytes(model_.shapes[value]), kAlignmentBytes);
}

std::span<std::byte> StepSum::bytes_of(const Node& node) const {
  return rows_.at(&node).as<std::byte>().first(rows_bytes(node.inputs[0], samples_) +
                                               rows_bytes(node.output, samples_));
}

FactorRows StepSum::rows_for(const Node& node, Index first_sample) const {
  if (!rows_.contains(&node)) return {};
  const auto row_in = [&](Index offset, Value value) {
    return reinterpret_cast<float*>(
        &bytes_of(node)[offset + first_sample * backend_.factor_row_bytes(model_.shapes[value])]);
  };
  return {row_in(0, node.inputs[0]), row_in(rows_bytes(node.inputs[0], samples_), node.output)};
}

Factors StepSum::factors_of(const Node& node) const {
  return {model_.shapes[node.inputs[0]].with_samples(samples_), model_.shapes[node.output].c,
          rows_for(node, 0)};
}

std::vector<FactoredWeight> StepSum::kept_factors() const {
  std::vector<FactoredWeight> kept;
  for (auto bucket = buckets_.rbegin(); bucket != buckets_.rend(); ++bucket) {
    if (is_kept(*bucket)) kept.push_back({bucket->range, factors_of(*bucket->factored)});
  }
  return kept;
}

void StepSum::reserve(Index own_slices) {
  options_.most_own_slices = std::max(options_.most_own_slices, own_slices);
  if (own_slices > 1 && totals_.as<std::byte>().empty()) {
    totals_ = backend_.allocate(static_cast<Index>(values().size_bytes()));
  }
}

void StepSum::begin(Index samples, Index all_slices, Index own_slices, Reducer& reducer,
                    Alarm* misfit) {
  ensure(own_slices <= options_.most_own_slices, "there is room to add up the slices");
  ensure(rows_.empty() || samples <= options_.factors.batch_size, "there is a row for each sample");
  reducer_ = &reducer;
  misfit_ = misfit;
  limit_ = fixed_point_limit(all_slices);
  samples_ = samples;
  own_slices_ = own_slices;
  slice_ = 0;
  taken_ = sent_ = 0;
  for (const auto& [range, node] : buckets_) {
    if (node != nullptr && own_slices < all_slices) backend_.clear(bytes_of(*node));
    if (node == nullptr && own_slices == 0)
      backend_.clear(std::as_writable_bytes(part(values(), range)));
  }
}

void StepSum::drop() {
  for (const auto& [range, node] : buckets_) {
    if (node != nullptr) continue;
    // No kernel rewrites the gaps between tensors.
    backend_.clear(std::as_writable_bytes(part(values(), range)));
    if (options_.fixed_point)
      backend_.clear(std::as_writable_bytes(part(totals_.as<std::int64_t>(), range)));
  }
}

void StepSum::complete_from(Index offset) {
  for (; taken_ < buckets_.size() && buckets_[taken_].range.begin >= offset; ++taken_) {
    if (buckets_[taken_].factored == nullptr) take_in(buckets_[taken_].range);
    if (is_last_slice() && options_.overlap) send(buckets_[sent_++]);
  }
}

void StepSum::end_slice() {
  ensure(taken_ == buckets_.size(), "a slice completes every bucket");
  taken_ = 0;
  ++slice_;
}

void StepSum::take_in(Range range) {
  const std::span<float> terms = part(values(), range);
  if (options_.fixed_point) {
    backend_.add_as_fixed_point(terms, limit_, part(totals_.as<std::int64_t>(), range), misfit_);
    return;
  }
  if (own_slices_ == 1) return;
  const std::span<float> earlier = part(totals_.as<float>(), range);
  if (slice_ == 0) {
    backend_.copy(terms, earlier);
  } else if (is_last_slice()) {
    backend_.accumulate(earlier, terms);
  } else {
    backend_.accumulate(terms, earlier);
  }
}

void StepSum::send(const Bucket& bucket) {
  if (bucket.factored == nullptr) {
    reducer_->start(options_.fixed_point
                        ? Sum{part(totals_.as<std::int64_t>(), bucket.range)}
                        : Sum{part(values(), bucket.range), options_.travels_as_bf16});
    return;
  }
  constexpr Index kWordBytes = sizeof(std::int64_t);
  const Index words = std::ssize(bytes_of(*bucket.factored)) / kWordBytes;
  for (Index i = 0; i * kMostBucketBytes / kWordBytes < words; ++i) {
    reducer_->start(Sum{part(rows_.at(bucket.factored).as<std::int64_t>(),
                             piece(i, kMostBucketBytes / kWordBytes, words))});
  }
}

void StepSum::finish() {
  ensure(slice_ == own_slices_, "all slices are in the sum");
  while (sent_ < buckets_.size()) send(buckets_[sent_++]);
  reducer_->join();
  for (const Bucket& bucket : buckets_) {
    const std::span<float> sums = part(values(), bucket.range);
    if (bucket.factored != nullptr) {
      if (!is_kept(bucket)) backend_.multiply_factors(factors_of(*bucket.factored), sums.data());
    } else if (options_.fixed_point) {
      backend_.take_from_fixed_point(part(totals_.as<std::int64_t>(), bucket.range), sums);
    }
  }
}

}  // namespace trainerd
