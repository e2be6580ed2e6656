#include "models/optimizer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/memory.h"
#include "base/parallel.h"

namespace trainerd {
namespace {

double sum_of_squares(std::span<const float> values) {
  constexpr Index kParts = 64;
  const Index length = ceil_div(std::ssize(values), kParts);
  std::array<double, kParts> sums{};
  parallel_for(ceil_div(std::ssize(values), length), [&](Index item) {
    const Range range = piece(item, length, std::ssize(values));
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (Index i = range.begin; i < range.end; ++i) sum += double{values[i]} * values[i];
    sums[item] = sum;
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace

std::vector<Slot> slots_of(UpdateRule rule) {
  if (rule == UpdateRule::sgd) return {};
  if (rule == UpdateRule::rmsprop) return {{"rmsprop_step", 0}, {"rmsprop_square", 1}};
  if (rule == UpdateRule::adam) return {{"adam_mean", 0}, {"adam_square", 0}};
  return {{"momentum", 0}};
}

Optimizer::Optimizer(const Model& model, const Backend& backend, const OptimizerOptions& options)
    : model_(model), backend_(backend), options_(options), slots_(slots_of(options.rule)) {
  for (const Tensor& tensor : model.tensors) {
    if (!tensor.is_learned()) continue;
    const bool decays = tensor.role == Tensor::Role::weight;
    if (stretches_.empty() || stretches_.back().decays != decays) {
      stretches_.push_back({tensor.range(), decays});
    }
    stretches_.back().range.end = tensor.range().end;
  }
}

Range Optimizer::slot_range(Index slot) const {
  const Index begin = model_.size + slot * model_.learned_size;
  return {begin, begin + model_.learned_size};
}

void Optimizer::reset_slots(std::span<float> state) const {
  for (Index slot = 0; slot < std::ssize(slots_); ++slot) {
    const std::span<float> values = part(state, slot_range(slot));
    std::fill(values.begin(), values.end(), slots_[slot].start);
  }
}

void Optimizer::update_weights(std::span<float> state, std::span<const float> sum, Index step,
                               double rate) const {
  if (options_.rule == UpdateRule::adam) {
    const auto count = static_cast<double>(step + 1);
    rate *=
        std::sqrt(1 - std::pow(options_.decay, count)) / (1 - std::pow(options_.momentum, count));
  }
  const auto slot = [&](Index index) {
    return index < std::ssize(slots_) ? &state[slot_range(index).begin] : nullptr;
  };
  Update update{.rule = options_.rule,
                .rate = static_cast<float>(rate),
                .momentum = static_cast<float>(options_.momentum),
                .decay = static_cast<float>(options_.decay),
                .epsilon = static_cast<float>(options_.epsilon),
                .weights = state.data(),
                .gradients = sum.data(),
                .moments = slot(0),
                .squares = slot(1)};
  for (const Stretch& stretch : stretches_) {
    update.weight_decay = stretch.decays ? static_cast<float>(options_.weight_decay) : 0;
    backend_.update(update.part(stretch.range));
  }
}

void Optimizer::update_statistics(std::span<float> state, std::span<const float> sum, Index step,
                                  double lone_share) const {
  // A decay of 0.999 would remember its arbitrary start for thousands of steps, so a long memory
  // is reached gradually: it spans a tenth of the steps so far.
  const double grown = std::max(0.9, 1 - 10 / static_cast<double>(step + 1));
  const double decay = std::min<double>(model_.statistics_decay, grown);
  for (const Node& node : model_.nodes) {
    if (!node.running_mean) continue;
    // A slice in which this norm saw one value added nothing.
    const double share = model_.shapes[node.output].pixels() == 1 ? 1 - lone_share : 1;
    if (share == 0) continue;
    for (const Index tensor : {*node.running_mean, *node.running_variance}) {
      const Range range = model_.tensors[tensor].range();
      for (Index i = range.begin; i < range.end; ++i) {
        state[i] = static_cast<float>(decay * state[i] + (1 - decay) * sum[i] / share);
      }
    }
  }
}

double Optimizer::decay_loss(std::span<const float> state) const {
  double squares = 0;
  for (const Stretch& stretch : stretches_) {
    if (stretch.decays && options_.weight_decay != 0) {
      squares += sum_of_squares(part(state, stretch.range));
    }
  }
  return options_.weight_decay * squares / 2;
}

}  // namespace trainerd
