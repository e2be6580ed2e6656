// A task says what a model's outputs mean. These plain structs pass that knowledge from the data to
// the model and into saved weights. models/task/ has each task's loss and metrics.
#pragma once

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "base/index.h"

namespace trainerd {

enum class TaskKind { classification, multilabel, regression };

constexpr std::array kTaskNames{"classification", "multilabel", "regression"};
constexpr const char* name_of(TaskKind kind) { return kTaskNames[static_cast<int>(kind)]; }
// Weights from before there were tasks name none, so an empty name means classification.
constexpr TaskKind task_named(std::string_view name) {
  if (name == name_of(TaskKind::multilabel)) return TaskKind::multilabel;
  return name == name_of(TaskKind::regression) ? TaskKind::regression : TaskKind::classification;
}

struct TaskInfo {
  TaskKind kind = TaskKind::classification;
  // A regression model predicts (value - mean) / deviation for each column.
  std::vector<double> means{};
  std::vector<double> deviations{};
  // A tag is predicted if its probability reaches its threshold. Without any, all are 0.5.
  std::vector<double> thresholds{};

  bool is_classification() const { return kind == TaskKind::classification; }
  bool operator==(const TaskInfo&) const = default;
};

// In multi-label training and regression, a sample's label is the number of a row of this table.
// A row has a 0 or 1 for each tag, or each column's value in the user's units.
struct TargetTable {
  static constexpr Index kMaxValues = Index{1} << 27;

  Index width = 0;
  std::vector<double> values;

  std::span<const double> row(Index label) const {
    return std::span(values).subspan(label * width, width);
  }
};

}  // namespace trainerd
