#include "daemon/train/step/buckets.h"

#include <map>
#include <set>

#include "base/stopwatch.h"
#include "kernels/factors.h"

namespace trainerd::train {
namespace {

using NodeSet = std::set<const Node*>;

// These count the values of a dense layer's weight gradient, and of the two factors that give it.
struct GradientSizes {
  double weights;
  double factors;
};

GradientSizes gradient_sizes(const Model& model, const Node& dense, Index batch_size) {
  const auto features = static_cast<double>(model.shapes[dense.inputs[0]].sample_size());
  const auto units = static_cast<double>(std::get<Dense>(dense.op).units);
  return {features * units, static_cast<double>(batch_size) * (features + units)};
}

bool may_send_factors(const Model& model, const Node& node, Index batch_size) {
  if (batch_size == 0 || !std::holds_alternative<Dense>(node.op)) return false;
  const auto [weights, factors] = gradient_sizes(model, node, batch_size);
  return model.shapes[node.inputs[0]].sample_size() % kFactorAlignment == 0 &&
         2 * factors <= weights;
}

double bytes_saved_by_factors(GradientSizes sizes, const FactorCosts& costs) {
  return static_cast<double>(costs.weight_bytes) * sizes.weights - kFloatBytes * sizes.factors;
}

// Each worker multiplies the factors of the whole batch, and not only of its own share. That must
// take less time than the bytes that it saves.
bool are_factors_cheaper(GradientSizes sizes, const FactorCosts& costs) {
  constexpr double kFlopsPerByteOfAFastNetwork = 128;
  const double extra_flops =
      2 * sizes.weights * static_cast<double>(costs.batch_size - costs.own_samples);
  return extra_flops <= std::max(kFlopsPerByteOfAFastNetwork, costs.flops_per_byte) *
                            bytes_saved_by_factors(sizes, costs);
}

// This estimates the time from the start of the backward pass until all gradients are summed. A
// layer's gradients travel once the pass has left that layer and the link is free.
double seconds_until_summed(const Model& model, const NodeSet& factored, const FactorCosts& costs,
                            const OverlapSpeeds& speeds) {
  double computed_at = 0;
  double sent_at = 0;
  double multiplying = 0;
  for (auto node = model.nodes.rbegin(); node != model.nodes.rend() && !node->is_frozen; ++node) {
    // The backward pass has two products for each one of the forward pass.
    const Index flops = 4 * model.info(*node).multiply_adds * speeds.overlapped_samples;
    computed_at += static_cast<double>(flops) / speeds.backward_flops;
    double bytes = 0;
    for (const Index tensor : node->parameters)
      bytes += static_cast<double>(model.tensors[tensor].size() * costs.weight_bytes);
    if (factored.contains(&*node)) {
      const GradientSizes sizes = gradient_sizes(model, *node, costs.batch_size);
      bytes -= bytes_saved_by_factors(sizes, costs);
      multiplying +=
          2 * sizes.weights * static_cast<double>(costs.batch_size) / speeds.factor_flops;
    }
    sent_at = std::max(sent_at, computed_at) + bytes / speeds.bytes_per_second;
  }
  return sent_at + multiplying;
}

// The layers share the link, so one layer's factors may leave time for the others' whole gradients.
// The layers that save the most bytes are therefore tried first.
NodeSet factors_that_shorten_step(const Model& model, std::vector<const Node*> candidates,
                                  const FactorCosts& costs, const OverlapSpeeds& speeds) {
  std::ranges::stable_sort(candidates, std::greater(), [&](const Node* node) {
    return bytes_saved_by_factors(gradient_sizes(model, *node, costs.batch_size), costs);
  });
  NodeSet factored;
  for (const Node* node : candidates) {
    const double without = seconds_until_summed(model, factored, costs, speeds);
    factored.insert(node);
    if (seconds_until_summed(model, factored, costs, speeds) >= without) factored.erase(node);
  }
  return factored;
}

NodeSet choose_factored_layers(const Model& model, const FactorCosts& costs) {
  std::vector<const Node*> candidates;
  for (const Node& node : model.nodes) {
    if (may_send_factors(model, node, costs.batch_size)) candidates.push_back(&node);
  }
  if (costs.overlap) return factors_that_shorten_step(model, candidates, costs, *costs.overlap);
  std::erase_if(candidates, [&](const Node* node) {
    return !are_factors_cheaper(gradient_sizes(model, *node, costs.batch_size), costs);
  });
  return {candidates.begin(), candidates.end()};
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
  backend.clear(std::as_writable_bytes(scratch));
  // One more all-reduce averages the workers' times. Its first value counts the workers.
  const std::array<float, kParameterAlignment> own{1, best_time(small, 3), best_time(scratch, 2)};
  std::array<float, kParameterAlignment> totals{};
  backend.copy(own, small);
  time_all_reduce(small);
  backend.copy(small, std::span<float>(totals));
  backend.clear(std::as_writable_bytes(small));
  backend.finish();

  const double latency = totals[1] / totals[0];
  const double seconds = totals[2] / totals[0];
  return {latency, static_cast<double>(scratch.size_bytes()) /
                       std::max({seconds - latency, seconds / 2, 1e-6})};
}

std::vector<Bucket> buckets_of(const Model& model, const FactorCosts& costs,
                               std::optional<NetworkSpeed> network) {
  std::map<const Parameter*, const Node*> factored;
  for (const Node* node : choose_factored_layers(model, costs))
    factored[&model.tensors[node->parameters[0]]] = node;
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
