#include "models/optim/optimizer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "base/error.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "models/optim/layer_groups.h"

namespace trainerd::inline models {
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

std::vector<float> tensor_scales_for(const Model& model, double layer_decay) {
  std::vector<float> scales(model.tensors.size(), 1);
  if (layer_decay == 1) return scales;
  const std::vector<Index> groups = groups_from_head(model);
  for (std::size_t tensor = 0; tensor < scales.size(); ++tensor) {
    // std::pow may round differently on another machine.
    double scale = 1;
    for (Index i = 0; i < groups[tensor]; ++i) scale *= layer_decay;
    scales[tensor] = static_cast<float>(scale);
  }
  return scales;
}

}  // namespace

std::vector<Slot> slots_of(UpdateRule rule) {
  if (rule == UpdateRule::sgd) return {};
  if (rule == UpdateRule::rmsprop) return {{"rmsprop_step", 0}, {"rmsprop_square", 1}};
  if (rule == UpdateRule::adam) return {{"adam_mean", 0}, {"adam_square", 0}};
  return {{"momentum", 0}};
}

void apply_update(const HostBackend& backend, const Commit& commit,
                  std::span<const ParameterRange> ranges, const StateView& state,
                  std::span<const float> gradients, std::span<const FactoredWeight> factored) {
  ensure(commit.gradient_factor == 1, "gradients in host memory carry no loss scale");
  Update update = commit.update;
  update.weights = state.tensors.data();
  update.gradients = gradients.data();
  update.moments = state.moments.data();
  update.squares = state.squares.data();
  for (const auto& [range, kind, rate_scale] : ranges) {
    if (!is_learning(kind)) {
      for (Index i = range.begin; i < range.end; ++i)
        state.tensors[i] = commit.updated_statistic(kind, state.tensors[i], gradients[i]);
      continue;
    }
    update.learning_rate = commit.update.learning_rate * rate_scale;
    update.weight_decay = commit.weight_decay(kind);
    Index done = range.begin;
    for (; !factored.empty() && factored[0].range.begin < range.end;
         factored = factored.subspan(1)) {
      backend.update(update.part({done, factored[0].range.begin}));
      backend.update_by_factors(update.part(factored[0].range), factored[0].factors);
      done = factored[0].range.end;
    }
    backend.update(update.part({done, range.end}));
  }
}

Optimizer::Optimizer(const Model& model, const OptimizerOptions& options)
    : model_(model),
      options_(options),
      slots_(slots_of(options.rule)),
      low_rank_(model, options.powersgd_rank),
      tensor_scales_(tensor_scales_for(model, options.layer_decay)) {
  const auto extend = [&](const Parameter& tensor, ParameterKind kind, float rate_scale) {
    if (ranges_.empty() || ranges_.back().kind != kind || ranges_.back().rate_scale != rate_scale)
      ranges_.push_back({tensor.range(), kind, rate_scale});
    ranges_.back().range.end = round_up(tensor.range().end, kParameterAlignment);
  };
  for (Index index = 0; index < std::ssize(model.tensors); ++index) {
    const Parameter& tensor = model.tensors[index];
    if (!tensor.is_learned()) continue;
    extend(tensor, options.decays(tensor) ? ParameterKind::learn_with_decay : ParameterKind::learn,
           rate_scale_of(index));
  }
  // Fusion reorders the nodes but not their tensors, so the map restores the tensors' order.
  std::map<Index, ParameterKind> statistics;
  for (const Node& node : model.nodes) {
    const bool has_one_pixel = model.shapes[node.output].pixels() == 1;
    for (const Index tensor : node.parameters) {
      if (model.tensors[tensor].role != ParameterRole::statistic) continue;
      statistics[tensor] =
          has_one_pixel ? ParameterKind::running_statistic_1x1 : ParameterKind::running_statistic;
    }
  }
  for (const auto& [tensor, kind] : statistics) extend(model.tensors[tensor], kind, 1);
}

Range Optimizer::slot_range(Index slot) const {
  const Index begin = model_.size + slot * model_.learned_size;
  return {begin, begin + model_.learned_size};
}

Range Optimizer::q_range() const {
  const Index begin = slots_end() + (options_.average_decay > 0 ? model_.size : 0);
  return {begin, begin + low_rank_.q_size};
}

void Optimizer::reset_slots(std::span<float> state) const {
  for (Index slot = 0; slot < std::ssize(slots_); ++slot) {
    const std::span<float> values = part(state, slot_range(slot));
    std::fill(values.begin(), values.end(), slots_[slot].start);
  }
  if (options_.average_decay > 0) std::copy_n(state.begin(), model_.size, result_in(state).begin());
  low_rank_.draw_q(part(state, q_range()));
}

Commit Optimizer::commit_at(Index step, double learning_rate, double single_sample_share) const {
  const auto count = static_cast<double>(step + 1);
  double rate = learning_rate;
  double epsilon = options_.epsilon;
  if (options_.rule == UpdateRule::adam) {
    const double correction = std::sqrt(1 - std::pow(options_.decay, count));
    rate *= correction / (1 - std::pow(options_.momentum, count));
    if (options_.decouples_decay) epsilon *= correction;  // This matches PyTorch's AdamW.
  }
  // A decay of 0.999 would remember its arbitrary start for thousands of steps, so a long memory
  // is reached gradually: it spans a tenth of the steps so far.
  const double grown = std::max(0.9, 1 - 10 / count);
  return {.update = {.rule = options_.rule,
                     .learning_rate = static_cast<float>(rate),
                     .weight_decay = static_cast<float>(options_.weight_decay),
                     .momentum = static_cast<float>(options_.momentum),
                     .decay = static_cast<float>(options_.decay),
                     .epsilon = static_cast<float>(epsilon)},
          .statistics_decay = std::min<double>(model_.statistics_decay, grown),
          .single_sample_share = single_sample_share,
          .scheduled_rate = learning_rate};
}

std::vector<ParameterKind> Optimizer::parameter_kinds() const {
  std::vector<ParameterKind> kinds;
  for (const ParameterRange& one : ranges_)
    kinds.resize(one.range.end / kParameterAlignment, one.kind);
  return kinds;
}

std::vector<float> Optimizer::rate_scales() const {
  std::vector<float> scales;
  if (options_.layer_decay == 1) return scales;
  for (const ParameterRange& one : ranges_)
    scales.resize(one.range.end / kParameterAlignment, one.rate_scale);
  return scales;
}

StateView Optimizer::view_of(std::span<float> state, std::span<const ParameterKind> kinds) const {
  const auto slot = [&](Index index) {
    return index < std::ssize(slots_) ? part(state, slot_range(index)) : std::span<float>();
  };
  return {kinds, state.first(model_.summed_size), slot(0), slot(1)};
}

double Optimizer::decay_loss(std::span<const float> state) const {
  double squares = 0;
  for (const ParameterRange& one : ranges_) {
    if (one.kind == ParameterKind::learn_with_decay && options_.weight_decay != 0)
      squares += sum_of_squares(part(state, one.range));
  }
  return options_.weight_decay * squares / 2;
}

}  // namespace trainerd::inline models
