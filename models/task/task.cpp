#include "models/task/task.h"

#include <stdexcept>

namespace trainerd::inline models {

std::unique_ptr<const Task> Task::make(Description description) {
  switch (description.info.kind) {
    case TaskKind::classification:
      return make_classification(std::move(description));
    case TaskKind::multilabel:
      return make_multilabel(std::move(description));
    case TaskKind::regression:
      return make_regression(std::move(description));
  }
  throw std::logic_error("unknown task");
}

Op Task::loss_op(TaskKind kind) {
  switch (kind) {
    case TaskKind::classification:
      return SoftmaxCrossEntropy{};
    case TaskKind::multilabel:
      return ElementwiseLoss{ElementwiseLoss::Kind::binary_cross_entropy};
    case TaskKind::regression:
      return ElementwiseLoss{ElementwiseLoss::Kind::squared_error};
  }
  throw std::logic_error("unknown task");
}

Metric Task::main_metric(TaskKind kind, double value) {
  switch (kind) {
    case TaskKind::classification:
      return {"top1", "top-1", value};
    case TaskKind::multilabel:
      return {"map", "mAP", value};
    case TaskKind::regression:
      return {"r2", "R²", value};
  }
  throw std::logic_error("unknown task");
}

std::vector<Metric> Evaluation::metrics_and_loss() const {
  std::vector<Metric> all = metrics;
  all.push_back({"loss", "loss", mean_loss()});
  return all;
}

Evaluation Task::sum_losses(const LabeledLogits& outputs) const {
  Evaluation result;
  result.samples = static_cast<double>(outputs.size());
  for (Index n = 0; n < outputs.size(); ++n)
    result.loss += loss(outputs.row(n), outputs.labels[n], {});
  return result;
}

}  // namespace trainerd::inline models
