// ClassMap says which model output stands for which label, like ImageFolder's class_to_idx. One map
// serves all splits. In the other tasks, its names are those of the tags or of the columns.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/task.h"

namespace trainerd::inline data {

struct Label;

struct ClassMap {
  std::vector<std::string> names;
  std::optional<Index> first_number{};  // It is set if the labels are a range of numbers.
  TaskInfo task{};

  // The classes are named by their numbers: "0", "1" and so on.
  static ClassMap numbered(Index count, Index first = 0);

  // Each split's labels must be distinct. `listed` gives names to numeric labels, and a `count` of
  // 0 infers the number of classes. This throws BadInput.
  static ClassMap of(const std::vector<Label>& training, const std::vector<Label>& validation,
                     const std::vector<std::string>& listed, Index count);

  Index size() const { return std::ssize(names); }
  // `labels` must be all the distinct labels of one split. A label that has no class maps to -1.
  std::vector<Index> classes_of(const std::vector<Label>& labels) const;

  bool operator==(const ClassMap&) const = default;
};

}  // namespace trainerd::inline data
