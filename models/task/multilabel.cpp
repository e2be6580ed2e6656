#include "models/task/multilabel.h"

#include <cmath>

#include "models/task/uncertainty.h"

namespace trainerd::inline models {
namespace {

constexpr double kEvenOdds = 0.5;

double probability_of(double logit) { return 1 / (1 + std::exp(-logit)); }

// Tags that no sample has are left out, because their precision is not defined.
double mean_average_precision(const std::vector<TagRanking>& tags, std::span<const int> counts) {
  double sum = 0;
  double defined = 0;
  for (const TagRanking& tag : tags) {
    const std::optional<double> precision = tag.average_precision(counts);
    sum += precision.value_or(0);
    defined += precision ? 1 : 0;
  }
  return defined > 0 ? sum / defined : 0;
}

double macro_f1(const std::vector<TagCounts>& tags) {
  double sum = 0;
  double present = 0;
  for (const TagCounts& tag : tags) {
    sum += tag.f1();
    present += tag.actual > 0 ? 1 : 0;
  }
  return present > 0 ? sum / present : 0;
}

double micro_f1(const std::vector<TagCounts>& tags) {
  TagCounts all;
  for (const TagCounts& tag : tags)
    all = {all.hits + tag.hits, all.predicted + tag.predicted, all.actual + tag.actual};
  return all.f1();
}

class MultiLabel final : public Task {
 public:
  using Task::Task;

  std::vector<float> target_rows() const override {
    return {targets().values.begin(), targets().values.end()};
  }

  std::vector<double> scores(std::span<const float> logits) const override {
    std::vector<double> probabilities(logits.size());
    std::ranges::transform(logits, probabilities.begin(), probability_of);
    return probabilities;
  }

  std::vector<Index> predicted(std::span<const double> scores) const override {
    std::vector<Index> tags;
    for (Index tag = 0; tag < width(); ++tag) {
      if (scores[tag] >= (info().thresholds.empty() ? kEvenOdds : info().thresholds[tag]))
        tags.push_back(tag);
    }
    return tags;
  }

  double loss(std::span<const float> logits, std::int32_t label,
              std::span<float> gradient) const override {
    const std::span<const double> wanted = target(label);
    const auto tags = static_cast<double>(logits.size());
    double sum = 0;
    for (std::size_t tag = 0; tag < logits.size(); ++tag) {
      const float logit = logits[tag];
      const float odds = std::exp(-std::abs(logit));
      sum += std::max(logit, 0.0F) - logit * wanted[tag] + std::log1p(odds);
      if (!gradient.empty())
        gradient[tag] =
            static_cast<float>(((logit > 0 ? 1 : odds) / (1 + odds) - wanted[tag]) / tags);
    }
    return sum / tags;
  }

  Evaluation evaluate(const LabeledLogits& outputs) const override {
    Evaluation result = sum_losses(outputs);
    // Logits that are not numbers cannot be ranked.
    if (!std::isfinite(result.loss)) return result;
    std::vector<TagRanking> tags;
    std::vector<TagCounts> at_threshold;
    std::vector<TagCounts> at_half;
    for (Index index = 0; index < width(); ++index) {
      const TagRanking& tag = tags.emplace_back(*this, outputs, index);
      result.thresholds.push_back(info().thresholds.empty() ? tag.best_threshold()
                                                            : info().thresholds[index]);
      at_threshold.push_back(tag.counts_at(result.thresholds.back()));
      at_half.push_back(tag.counts_at(kEvenOdds));
    }
    result.metrics = {main_metric(info().kind, mean_average_precision(tags, {})),
                      {"f1", "F1", macro_f1(at_threshold)},
                      {"micro_f1", "micro F1", micro_f1(at_threshold)},
                      {"f1_at_half", "F1 at 0.5", macro_f1(at_half)}};
    result.interval = bootstrap_interval(
        outputs, [&](std::span<const int> counts) { return mean_average_precision(tags, counts); });
    return result;
  }
};

}  // namespace

TagRanking::TagRanking(const Task& task, const LabeledLogits& outputs, Index tag) {
  for (Index n = 0; n < outputs.size(); ++n)
    entries_.push_back({outputs.row(n)[tag], task.target(outputs.labels[n])[tag] > 0, n});
  std::ranges::sort(entries_, std::greater<>(), &Entry::logit);
}

std::optional<double> TagRanking::average_precision(std::span<const int> counts) const {
  TagCounts seen;
  double hits_before = 0;
  double area = 0;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    const int count = counts.empty() ? 1 : counts[entries_[i].sample];
    seen.predicted += count;
    seen.hits += entries_[i].has_tag ? count : 0;
    if (!ends_tie(i)) continue;
    area += (seen.hits - hits_before) * seen.precision();
    hits_before = seen.hits;
  }
  return seen.hits > 0 ? std::optional(area / seen.hits) : std::nullopt;
}

TagCounts TagRanking::counts_at(double threshold) const {
  TagCounts counts;
  for (const Entry& entry : entries_) {
    const bool is_predicted = probability_of(entry.logit) >= threshold;
    counts.hits += is_predicted && entry.has_tag ? 1 : 0;
    counts.predicted += is_predicted ? 1 : 0;
    counts.actual += entry.has_tag ? 1 : 0;
  }
  return counts;
}

std::vector<TagCounts> TagRanking::counts_at_each_hit() const {
  std::vector<TagCounts> points;
  TagCounts seen{.actual = counts_at(kEvenOdds).actual};
  for (const Entry& entry : entries_) {
    ++seen.predicted;
    if (!entry.has_tag) continue;
    ++seen.hits;
    points.push_back(seen);
  }
  return points;
}

// A threshold lies halfway between two logits, so that rounding moves no sample across it.
double TagRanking::best_threshold() const {
  double threshold = kEvenOdds;
  const TagCounts at_half = counts_at(threshold);
  double best = at_half.f1();
  TagCounts seen{.actual = at_half.actual};
  for (std::size_t i = 0; i + 1 < entries_.size(); ++i) {
    ++seen.predicted;
    seen.hits += entries_[i].has_tag ? 1 : 0;
    if (!ends_tie(i) || seen.f1() <= best) continue;
    best = seen.f1();
    threshold = probability_of((entries_[i].logit + entries_[i + 1].logit) / 2.0);
  }
  return threshold;
}

std::unique_ptr<const Task> make_multilabel(Task::Description description) {
  return std::make_unique<MultiLabel>(std::move(description));
}

}  // namespace trainerd::inline models
