#include "daemon/train/step/gradient_reducer.h"

#include "base/error.h"
#include "base/stopwatch.h"
#include "kernels/fixed_point.h"

namespace trainerd::train {
namespace {

Index bytes_per_total(const GradientReducer::Options& options) {
  return options.fixed_point          ? Index{sizeof(std::int64_t)}
         : options.max_own_slices > 1 ? kFloatBytes
                                      : 0;
}

}  // namespace

Index GradientReducer::memory_bytes(const Model& model, const Options& options) {
  const Index each = kFloatBytes + bytes_per_total(options);
  Index bytes = model.summed_size * each;
  // Factors that are multiplied out cost extra memory, so the slowest network is the worst case.
  FactorCosts costs = options.factors;
  if (!options.keeps_factors && !options.fixed_point) costs.flops_per_byte = 1e9;
  for (const auto& [range, node] : buckets_of(model, costs, std::nullopt)) {
    if (node == nullptr) continue;
    const Index row = model.shapes[node->inputs[0]].size() + model.shapes[node->output].size();
    bytes += options.factors.batch_size * row * kFloatBytes -
             (options.keeps_factors ? range.size() * each : 0);
  }
  return bytes;
}

GradientReducer::GradientReducer(const Model& model, const Backend& backend, const Options& options)
    : model_(model),
      backend_(backend),
      options_(options),
      values_(backend.allocate(model.summed_size * kFloatBytes)),
      totals_(backend.allocate(model.summed_size * bytes_per_total(options))) {
  // Factors that are multiplied out only save traffic, and a single worker has none.
  FactorCosts costs = options.factors;
  if (!options.keeps_factors && !options.fixed_point) costs.batch_size = 0;
  set_buckets(buckets_of(model, costs, std::nullopt));
}

void GradientReducer::fit_to(NetworkSpeed network, int workers) {
  has_peers_ = workers > 1;
  FactorCosts costs = options_.factors;
  // Factors round differently, so in a deterministic run only shapes may decide on them.
  if (!options_.fixed_point) {
    costs.own_samples = ceil_div(costs.batch_size, workers);
    costs.flops_per_byte = options_.flops / network.bytes_per_second;
    if (options_.backward_flops > 0) {
      const Index last_slice = std::min(options_.slice_samples, costs.batch_size);
      costs.overlap = OverlapSpeeds{.bytes_per_second = network.bytes_per_second,
                                    .backward_flops = options_.backward_flops,
                                    .factor_flops = options_.flops,
                                    .overlapped_samples = options_.overlap ? last_slice : 0};
    }
  }
  set_buckets(buckets_of(model_, costs, network));
}

void GradientReducer::compress_with(PowerSgd* compressor) {
  if (std::exchange(compressor_, compressor) != compressor) set_buckets(uncompressed_buckets_);
}

Index GradientReducer::uncompressed_bytes() const {
  Index bytes = 0;
  const Index samples = options_.factors.batch_size;
  for (const auto& [range, node] : uncompressed_buckets_) {
    bytes += node != nullptr
                 ? rows_bytes(node->inputs[0], samples) + rows_bytes(node->output, samples)
                 : range.size() * (options_.fixed_point ? Index{sizeof(std::int64_t)}
                                                        : options_.factors.weight_bytes);
  }
  return bytes;
}

void GradientReducer::set_buckets(std::vector<Bucket> uncompressed) {
  uncompressed_buckets_ = std::move(uncompressed);
  buckets_ = compressor_ != nullptr ? compressor_->buckets() : uncompressed_buckets_;
  std::map<const Node*, Pages> old = std::exchange(rows_, {});
  for (const auto& [range, node] : buckets_) {
    if (node == nullptr || rows_.insert(old.extract(node)).inserted) continue;
    const Index samples = options_.factors.batch_size;
    rows_.emplace(node, backend_.allocate(rows_bytes(node->inputs[0], samples) +
                                          rows_bytes(node->output, samples)));
  }
}

Index GradientReducer::rows_bytes(Value value, Index samples) const {
  return round_up(samples * backend_.factor_row_bytes(model_.shapes[value]), kAlignmentBytes);
}

std::span<std::byte> GradientReducer::bytes_of(const Node& node) const {
  return rows_.at(&node).as<std::byte>().first(rows_bytes(node.inputs[0], samples_) +
                                               rows_bytes(node.output, samples_));
}

FactorRows GradientReducer::factor_rows(const Node& node, Index first_sample) const {
  if (!rows_.contains(&node)) return {};
  const auto row_in = [&](Index offset, Value value) {
    return reinterpret_cast<float*>(
        &bytes_of(node)[offset + first_sample * backend_.factor_row_bytes(model_.shapes[value])]);
  };
  return {row_in(0, node.inputs[0]), row_in(rows_bytes(node.inputs[0], samples_), node.output)};
}

Factors GradientReducer::factors_of(const Node& node) const {
  return {model_.shapes[node.inputs[0]].with_samples(samples_), model_.shapes[node.output].c,
          factor_rows(node, 0)};
}

std::vector<FactoredWeight> GradientReducer::kept_factors() const {
  std::vector<FactoredWeight> kept;
  for (auto bucket = buckets_.rbegin(); bucket != buckets_.rend(); ++bucket) {
    if (is_kept(*bucket)) kept.push_back({bucket->range, factors_of(*bucket->factored)});
  }
  return kept;
}

void GradientReducer::reserve(Index own_slices) {
  options_.max_own_slices = std::max(options_.max_own_slices, own_slices);
  if (own_slices > 1 && totals_.as<std::byte>().empty()) {
    totals_ = backend_.allocate(static_cast<Index>(values().size_bytes()));
  }
}

void GradientReducer::begin_step(Index samples, Index all_slices, Index own_slices,
                                 Reducer& reducer, ErrorFlag* too_large) {
  ensure(own_slices <= options_.max_own_slices, "there is room to add up the slices");
  ensure(rows_.empty() || samples <= options_.factors.batch_size, "there is a row for each sample");
  reducer_ = &reducer;
  too_large_ = too_large;
  limit_ = fixed_point_limit(all_slices);
  samples_ = samples;
  own_slices_ = own_slices;
  slice_ = 0;
  ready_ = started_ = 0;
  for (const auto& [range, node] : buckets_) {
    if (node != nullptr && own_slices < all_slices) backend_.clear(bytes_of(*node));
    if (node == nullptr && own_slices == 0)
      backend_.clear(std::as_writable_bytes(part(values(), range)));
  }
}

void GradientReducer::discard_step() {
  for (const auto& [range, node] : buckets_) {
    if (node != nullptr) continue;
    // No kernel rewrites the padding between tensors, so it must be cleared here.
    backend_.clear(std::as_writable_bytes(part(values(), range)));
    if (options_.fixed_point)
      backend_.clear(std::as_writable_bytes(part(totals_.as<std::int64_t>(), range)));
  }
}

void GradientReducer::reduce_ready_buckets(Index offset) {
  for (; ready_ < buckets_.size() && buckets_[ready_].range.begin >= offset; ++ready_) {
    if (buckets_[ready_].factored == nullptr) accumulate(buckets_[ready_].range);
    if (is_last_slice() && options_.overlap) start_next_all_reduce();
  }
}

Index GradientReducer::awaited_offset() const {
  const bool overlaps = has_peers_ && options_.overlap && is_last_slice();
  return overlaps && ready_ < buckets_.size() ? buckets_[ready_].range.begin : 0;
}

void GradientReducer::end_slice() {
  ensure(ready_ == buckets_.size(), "a slice completes every bucket");
  ready_ = 0;
  ++slice_;
}

void GradientReducer::accumulate(Range range) {
  const std::span<float> gradients = part(values(), range);
  if (options_.fixed_point) {
    backend_.add_as_fixed_point(gradients, limit_, part(totals_.as<std::int64_t>(), range),
                                too_large_);
    return;
  }
  if (own_slices_ == 1) return;
  const std::span<float> earlier = part(totals_.as<float>(), range);
  if (slice_ == 0) {
    backend_.copy(gradients, earlier);
  } else if (is_last_slice()) {
    backend_.accumulate(earlier, gradients);
  } else {
    backend_.accumulate(gradients, earlier);
  }
}

void GradientReducer::start_next_all_reduce() {
  const std::size_t next = started_++;
  if (compressor_ != nullptr) return compressor_->start(next, *reducer_);
  start_all_reduce(buckets_[next]);
}

void GradientReducer::start_all_reduce(const Bucket& bucket) {
  if (bucket.factored == nullptr) {
    reducer_->start(options_.fixed_point
                        ? AllReduce{part(totals_.as<std::int64_t>(), bucket.range)}
                        : AllReduce{part(values(), bucket.range), options_.travels_as_bf16});
    return;
  }
  constexpr Index kWordBytes = sizeof(std::int64_t);
  const Index words = std::ssize(bytes_of(*bucket.factored)) / kWordBytes;
  for (Index i = 0; i * kMaxBucketBytes / kWordBytes < words; ++i) {
    reducer_->start(AllReduce{part(rows_.at(bucket.factored).as<std::int64_t>(),
                                   piece(i, kMaxBucketBytes / kWordBytes, words))});
  }
}

void GradientReducer::finish_all_reduce() {
  const Stopwatch stopwatch;
  ensure(slice_ == own_slices_, "all slices are in the sum");
  while (started_ < buckets_.size()) start_next_all_reduce();
  if (compressor_ != nullptr) compressor_->finish(*reducer_);
  reducer_->join();
  for (const Bucket& bucket : buckets_) {
    const std::span<float> sums = part(values(), bucket.range);
    if (bucket.factored != nullptr) {
      if (!is_kept(bucket)) backend_.multiply_factors(factors_of(*bucket.factored), sums.data());
    } else if (options_.fixed_point) {
      backend_.take_from_fixed_point(part(totals_.as<std::int64_t>(), bucket.range), sums);
    }
  }
  finish_seconds_ = stopwatch.seconds();
}

}  // namespace trainerd::train
