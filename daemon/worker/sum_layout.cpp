#include "daemon/worker/sum_layout.h"

#include <map>

#include "kernels/factors.h"
#include "kernels/update.h"

namespace trainerd {
namespace {

// Each worker multiplies the factors of the whole batch, and not only of its own share. That must
// take less time than the bytes that it saves.
bool are_factors_cheaper(Index features, Index units, const FactorTerms& terms) {
  constexpr double kFlopsPerByteOfAFastLink = 128;
  const auto weights = static_cast<double>(features * units);
  const double factors =
      static_cast<double>(terms.batch_size) * static_cast<double>(features + units);
  if (terms.batch_size == 0 || features % kFactorGrain != 0 || 2 * factors > weights) return false;
  const double extra_flops =
      2 * weights * static_cast<double>(terms.batch_size - terms.own_samples);
  const double saved_bytes =
      static_cast<double>(terms.weight_bytes) * weights - kFloatBytes * factors;
  return extra_flops <= std::max(kFlopsPerByteOfAFastLink, terms.flops_per_byte) * saved_bytes;
}

// Long enough that the latency is an eighth of its time. Longer ones would only leave later.
Index shortest_bucket(std::optional<LinkSpeed> link) {
  constexpr double kFewestBytes = 256 << 10;
  const double bytes = link ? 8 * link->latency_seconds * link->bytes_per_second : 1 << 20;
  return static_cast<Index>(std::clamp<double>(bytes, kFewestBytes, kMostBucketBytes)) /
         kFloatBytes;
}

void cut_evenly(Range range, std::vector<Bucket>& buckets) {
  if (range.size() == 0) return;
  const Index parts = ceil_div(range.size() * kFloatBytes, kMostBucketBytes);
  const Index length = round_up(ceil_div(range.size(), parts), kGrainLength);
  for (Index end = range.end; end > range.begin; end -= length)
    buckets.push_back({{std::max(range.begin, end - length), end}});
}

}  // namespace

std::vector<Bucket> buckets_of(const Model& model, const FactorTerms& terms,
                               std::optional<LinkSpeed> link) {
  std::map<const Tensor*, const Node*> factored;
  for (const Node& node : model.nodes) {
    const auto* dense = std::get_if<Dense>(&node.op);
    if (dense != nullptr &&
        are_factors_cheaper(model.shapes[node.inputs[0]].sample_size(), dense->units, terms)) {
      factored[&model.tensors[node.weight.value_or(0)]] = &node;
    }
  }
  std::vector<Bucket> buckets;
  Index end = model.summed_size;
  for (auto tensor = model.tensors.rbegin(); tensor != model.tensors.rend(); ++tensor) {
    if (!tensor->is_learned()) continue;
    const Range range = tensor->range();
    if (factored.contains(&*tensor)) {
      cut_evenly({range.end, end}, buckets);
      buckets.push_back({range, factored[&*tensor]});
    } else if (end - range.begin >= shortest_bucket(link) || range.begin == 0) {
      cut_evenly({range.begin, end}, buckets);
    } else {
      continue;
    }
    end = range.begin;
  }
  return buckets;
}

}  // namespace trainerd
