// In classification each image has one class. The loss is softmax cross-entropy.

#include <cmath>

#include "models/task/uncertainty.h"

namespace trainerd::inline models {
namespace {

// This counts the classes that beat the label. Of equal logits the first wins, as in the kernels.
std::int32_t rank_of_label(std::span<const float> logits, std::int32_t label) {
  std::int32_t rank = 0;
  for (Index c = 0; c < std::ssize(logits); ++c)
    rank += logits[c] > logits[label] || (logits[c] == logits[label] && c < label) ? 1 : 0;
  return rank;
}

class Classification final : public Task {
 public:
  using Task::Task;

  std::vector<float> target_rows() const override { return {}; }

  std::vector<double> scores(std::span<const float> logits) const override {
    const double highest = std::ranges::max(logits);
    std::vector<double> probabilities;
    double total = 0;
    for (const float logit : logits) total += probabilities.emplace_back(std::exp(logit - highest));
    for (double& probability : probabilities) probability /= total;
    return probabilities;
  }

  std::vector<Index> predicted(std::span<const double> scores) const override {
    return {std::ranges::max_element(scores) - scores.begin()};
  }

  double loss(std::span<const float> logits, std::int32_t label,
              std::span<float> gradient) const override {
    const float highest = std::ranges::max(logits);
    double total = 0;
    for (std::size_t c = 0; c < logits.size(); ++c) {
      const float weight = std::exp(logits[c] - highest);
      total += weight;
      if (!gradient.empty()) gradient[c] = weight;
    }
    for (float& value : gradient) value *= static_cast<float>(1 / total);
    if (!gradient.empty()) gradient[label] -= 1;
    return std::log(total) + highest - logits[label];
  }

  Evaluation evaluate(const LabeledLogits& outputs) const override {
    Score score = sum_losses(outputs);
    std::vector<std::int64_t> counts(2 * width());
    for (Index n = 0; n < outputs.size(); ++n) {
      const Index label = outputs.labels[n];
      const std::int32_t rank = rank_of_label(outputs.row(n), outputs.labels[n]);
      score += {.top1 = rank < 1 ? 1.0 : 0.0, .top5 = rank < 5 ? 1.0 : 0.0};
      ++counts[2 * label];
      if (rank == 0) ++counts[2 * label + 1];
    }
    return accuracy_of(score, counts);
  }
};

}  // namespace

Evaluation accuracy_of(const Score& score, std::span<const std::int64_t> counts) {
  Evaluation result{score};
  double classes = 0;
  for (std::size_t i = 0; i < counts.size(); i += 2) {
    if (counts[i] == 0) continue;
    result.balanced_top1 += static_cast<double>(counts[i + 1]) / static_cast<double>(counts[i]);
    ++classes;
  }
  result.balanced_top1 /= classes;
  result.metrics = {Task::main_metric(TaskKind::classification, score.top1 / score.samples),
                    {"top5", "top-5", score.top5 / score.samples},
                    {"balanced_top1", "balanced top-1", result.balanced_top1}};
  result.interval = wilson_interval(score.top1, score.samples);
  return result;
}

std::unique_ptr<const Task> make_classification(Task::Description description) {
  return std::make_unique<Classification>(std::move(description));
}

}  // namespace trainerd::inline models
