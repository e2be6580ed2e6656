// A Task owns a model's targets, its loss and its metrics: those of classification, of multi-label
// classification or of regression. It works on logits in the host's memory. The losses that a
// training step runs are kernels, and `loss_op` names them.
#pragma once

#include <memory>

#include "base/task.h"
#include "models/plan/program.h"

namespace trainerd::inline models {

struct Metric {
  std::string key;    // metrics.jsonl uses this name.
  std::string title;  // People see this one.
  double value = 0;
};

// An Interval is a 95% confidence interval.
struct Interval {
  double low = 0;
  double high = 0;
};

struct Evaluation : Score {
  // The first metric decides which weights are best, and a higher value of it is better.
  std::vector<Metric> metrics{};
  std::optional<Interval> interval{};  // It is the first metric's. A large split may have none.
  std::vector<double> thresholds{};    // Only the multi-label task has these.
  double balanced_top1 = 0;            // Only classification has this, and `top1` and `top5`.

  const Metric& main() const { return metrics.front(); }
  double mean_loss() const { return loss / samples; }
  std::vector<Metric> metrics_and_loss() const;
};

// These are a model's logits for some samples, with those samples' labels.
struct LabeledLogits {
  Index width = 0;
  std::vector<float> logits{};
  std::vector<std::int32_t> labels{};

  Index size() const { return std::ssize(labels); }
  std::span<const float> row(Index n) const { return std::span(logits).subspan(n * width, width); }
  void add(std::span<const float> own, std::int32_t label) {
    logits.insert(logits.end(), own.begin(), own.end());
    labels.push_back(label);
  }
};

class Task {
 public:
  struct Description {
    TaskInfo info;
    std::vector<std::string> names;  // Each output has a name: its class, its tag or its column.
    // Classification has no table, and nor does a task that only makes predictions.
    std::shared_ptr<const TargetTable> targets{};
  };

  static std::unique_ptr<const Task> make(Description description);
  static Op loss_op(TaskKind kind);
  // This is the first metric of such a task's Evaluation.
  static Metric main_metric(TaskKind kind, double value = 0);

  explicit Task(Description description) : description_(std::move(description)) {}
  virtual ~Task() = default;

  const TaskInfo& info() const { return description_.info; }
  const std::vector<std::string>& names() const { return description_.names; }
  Index width() const { return std::ssize(names()); }
  std::span<const double> target(std::int32_t label) const {
    return description_.targets->row(label);
  }

  // This returns the target table as the loss kernel reads it. For classification it is empty.
  virtual std::vector<float> target_rows() const = 0;
  // This turns logits into probabilities, or into values in the user's units.
  virtual std::vector<double> scores(std::span<const float> logits) const = 0;
  // This returns the outputs that these scores predict: one class, some tags or all columns.
  virtual std::vector<Index> predicted(std::span<const double> scores) const = 0;
  // This returns one sample's loss. Unless `gradient` is empty, it gets the loss's gradient.
  virtual double loss(std::span<const float> logits, std::int32_t label,
                      std::span<float> gradient) const = 0;
  // There must be a sample. A multi-label task with no thresholds chooses them on these samples.
  virtual Evaluation evaluate(const LabeledLogits& outputs) const = 0;

 protected:
  const TargetTable& targets() const { return *description_.targets; }
  // This returns an Evaluation with only the loss and the number of samples.
  Evaluation sum_losses(const LabeledLogits& outputs) const;

 private:
  Description description_;
};

// `counts` has two entries for each class: its samples, and how many of those are right. Workers
// can add up both arguments, so a large validation need not gather its logits.
Evaluation accuracy_of(const Score& score, std::span<const std::int64_t> counts);

std::unique_ptr<const Task> make_classification(Task::Description description);
std::unique_ptr<const Task> make_multilabel(Task::Description description);
std::unique_ptr<const Task> make_regression(Task::Description description);

}  // namespace trainerd::inline models
