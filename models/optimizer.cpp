#include "models/optimizer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "base/error.h"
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

Optimizer::Optimizer(const Model& model, const OptimizerOptions& options)
    : model_(model), options_(options), slots_(slots_of(options.rule)) {
  const auto extend = [&](const Tensor& tensor, Treatment treatment) {
    if (stretches_.empty() || stretches_.back().treatment != treatment) {
      stretches_.push_back({tensor.range(), treatment});
    }
    stretches_.back().range.end = round_up(tensor.range().end, kGrainLength);
  };
  for (const Tensor& tensor : model.tensors) {
    if (!tensor.is_learned()) continue;
    const bool decays = tensor.role == Tensor::Role::weight;
    extend(tensor, decays ? Treatment::learn_with_decay : Treatment::learn);
  }
  // Fusion reorders the nodes, but not their tensors.
  std::map<Index, Treatment> statistics;
  for (const Node& node : model.nodes) {
    if (!node.running_mean || node.is_frozen) continue;
    const bool has_one_pixel = model.shapes[node.output].pixels() == 1;
    statistics[*node.running_mean] = statistics[*node.running_variance] =
        has_one_pixel ? Treatment::average_of_one_pixel : Treatment::average;
  }
  for (const auto& [tensor, treatment] : statistics) extend(model.tensors[tensor], treatment);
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
  if (options_.average_decay > 0) std::copy_n(state.begin(), model_.size, result_in(state).begin());
}

Commit Optimizer::commit_at(Index step, double rate, double lone_share) const {
  const auto count = static_cast<double>(step + 1);
  const double scheduled_rate = rate;
  double epsilon = options_.epsilon;
  if (options_.rule == UpdateRule::adam) {
    const double correction = std::sqrt(1 - std::pow(options_.decay, count));
    rate *= correction / (1 - std::pow(options_.momentum, count));
    if (options_.decouples_decay) epsilon *= correction;  // AdamW is PyTorch's.
  }
  // A decay of 0.999 would remember its arbitrary start for thousands of steps, so a long memory
  // is reached gradually: it spans a tenth of the steps so far.
  const double grown = std::max(0.9, 1 - 10 / count);
  return {.update = {.rule = options_.rule,
                     .rate = static_cast<float>(rate),
                     .weight_decay = static_cast<float>(options_.weight_decay),
                     .momentum = static_cast<float>(options_.momentum),
                     .decay = static_cast<float>(options_.decay),
                     .epsilon = static_cast<float>(epsilon)},
          .statistics_decay = std::min<double>(model_.statistics_decay, grown),
          .lone_share = lone_share,
          .scheduled_rate = scheduled_rate};
}

std::vector<Treatment> Optimizer::treatments() const {
  std::vector<Treatment> grains;
  for (const Stretch& stretch : stretches_) {
    grains.resize(stretch.range.end / kGrainLength, stretch.treatment);
  }
  return grains;
}

void Optimizer::apply(const HostBackend& backend, const Commit& commit, std::span<const float> sum,
                      std::span<float> state, std::span<const FactoredWeight> factored) const {
  ensure(commit.gradient_factor == 1, "the host scales no loss");
  const auto slot = [&](Index index) {
    return index < std::ssize(slots_) ? &state[slot_range(index).begin] : nullptr;
  };
  Update update = commit.update;
  update.weights = state.data();
  update.gradients = sum.data();
  update.moments = slot(0);
  update.squares = slot(1);
  for (const auto& [range, treatment] : stretches_) {
    if (is_learning(treatment)) {
      update.weight_decay = commit.weight_decay(treatment);
      Index done = range.begin;
      for (; !factored.empty() && factored[0].range.begin < range.end;
           factored = factored.subspan(1)) {
        backend.update(update.part({done, factored[0].range.begin}));
        backend.update_by_factors(update.part(factored[0].range), factored[0].factors);
        done = factored[0].range.end;
      }
      backend.update(update.part({done, range.end}));
      continue;
    }
    for (Index i = range.begin; i < range.end; ++i) {
      state[i] = commit.averaged(treatment, state[i], sum[i]);
    }
  }
}

double Optimizer::decay_loss(std::span<const float> state) const {
  double squares = 0;
  for (const Stretch& stretch : stretches_) {
    if (stretch.treatment == Treatment::learn_with_decay && options_.weight_decay != 0) {
      squares += sum_of_squares(part(state, stretch.range));
    }
  }
  return options_.weight_decay * squares / 2;
}

}  // namespace trainerd
