#include "daemon/train/step/buckets.h"

#include <map>

#include "base/stopwatch.h"
#include "kernels/factors.h"

namespace trainerd::train {
namespace {

// Each worker multiplies the factors of the whole batch, and not only of its own share. That must
// take less time than the bytes that it saves.
bool are_factors_cheaper(Index features, Index units, const FactorCosts& costs) {
  constexpr double kFlopsPerByteOfAFastNetwork = 128;
  const auto weights = static_cast<double>(features * units);
  const double factors =
      static_cast<double>(costs.batch_size) * static_cast<double>(features + units);
  if (costs.batch_size == 0 || features % kFactorAlignment != 0 || 2 * factors > weights)
    return false;
  const double extra_flops =
      2 * weights * static_cast<double>(costs.batch_size - costs.own_samples);
  const double saved_bytes =
      static_cast<double>(costs.weight_bytes) * weights - kFloatBytes * factors;
  return extra_flops <= std::max(kFlopsPerByteOfAFastNetwork, costs.flops_per_byte) * saved_bytes;
}

// At this length the latency is an eighth of the transfer. A longer bucket would only start later.
Index shortest_bucket(std::optional<NetworkSpeed> network) {
  constexpr double kMinBytes = 256 << 10;
  const double bytes = network ? 8 * network->latency_seconds * network->bytes_per_second : 1 << 20;
  return static_cast<Index>(std::clamp<double>(bytes, kMinBytes, kMaxBucketBytes)) / kFloatBytes;
}

void cut_evenly(Range range, std::vector<Bucket>& buckets) {
  if (range.size() == 0) return;
  const Index parts = ceil_div(range.size() * kFloatBytes, kMaxBucketBytes);
  const Index length = round_up(ceil_div(range.size(), parts), kParameterAlignment);
  for (Index end = range.end; end > range.begin; end -= length)
    buckets.push_back({{std::max(range.begin, end - length), end}});
}

}  // namespace

NetworkSpeed measure_network(Reducer& reducer, const Backend& backend, std::span<float> scratch,
                             const std::function<void()>& wait) {
  constexpr std::size_t kLargeLength = 1 << 18;
  const std::span<float> large = scratch.first(std::min(kLargeLength, scratch.size()));
  const std::span<float> small = scratch.first(kParameterAlignment);
  const auto time_all_reduce = [&](std::span<float> values) {
    const Stopwatch stopwatch;
    reducer.start(AllReduce{values});
    reducer.join();
    wait();
    return static_cast<float>(stopwatch.seconds());
  };
  // The first try also waits for late workers and for connections, so the best one counts.
  const auto best_time = [&](std::span<float> values, int tries) {
    float best = time_all_reduce(values);
    for (int i = 1; i < tries; ++i) best = std::min(best, time_all_reduce(values));
    return best;
  };
  backend.clear(std::as_writable_bytes(large));
  // One more all-reduce averages the workers' times. Its first value counts the workers.
  const std::array<float, kParameterAlignment> own{1, best_time(small, 3), best_time(large, 2)};
  std::array<float, kParameterAlignment> totals{};
  backend.copy(own, small);
  time_all_reduce(small);
  backend.copy(small, std::span<float>(totals));
  backend.clear(std::as_writable_bytes(small));
  backend.finish();

  const double latency = totals[1] / totals[0];
  const double seconds = totals[2] / totals[0];
  return {latency, static_cast<double>(large.size_bytes()) /
                       std::max({seconds - latency, seconds / 2, 1e-6})};
}

std::vector<Bucket> buckets_of(const Model& model, const FactorCosts& costs,
                               std::optional<NetworkSpeed> network) {
  std::map<const Parameter*, const Node*> factored;
  for (const Node& node : model.nodes) {
    const auto* dense = std::get_if<Dense>(&node.op);
    if (dense != nullptr &&
        are_factors_cheaper(model.shapes[node.inputs[0]].sample_size(), dense->units, costs)) {
      factored[&model.tensors[node.parameters[0]]] = &node;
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
    } else if (end - range.begin >= shortest_bucket(network) || range.begin == 0) {
      cut_evenly({range.begin, end}, buckets);
    } else {
      continue;
    }
    end = range.begin;
  }
  return buckets;
}

}  // namespace trainerd::train
