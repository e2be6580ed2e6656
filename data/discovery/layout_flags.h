// LayoutFlags hold what the user has said outright about the data. They outrank every other source.

#pragma once

#include <optional>
#include <string>

#include "base/file.h"
#include "base/task.h"

namespace trainerd::inline data {

struct LayoutFlags {
  std::optional<Path> train_data{};
  std::optional<Path> validation_data{};
  std::optional<Path> image_root{};
  std::string label_from{};  // It is "folder", "table", a regular expression, or empty.
  std::string path_column{};
  std::string label_column{};
  std::string split_column{};
  std::optional<Path> class_names{};
  std::string group_column{};
  std::optional<TaskKind> task{};

  bool labels_are_classes() const { return task == TaskKind::classification; }
};

}  // namespace trainerd::inline data
