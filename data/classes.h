#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/index.h"

namespace trainerd {

struct Label;

// Which output of a model stands for which label. One map serves all splits.
struct ClassMap {
  std::vector<std::string> names;
  std::optional<Index> first_number{};  // Where the classes come from a range of numbers.

  // "0", "1", ...
  static ClassMap numbered(Index count, Index first = 0);

  // The labels of each split are distinct. `listed` names the numbers, and `count` may be 0. Throws
  // BadInput.
  static ClassMap of(const std::vector<Label>& training, const std::vector<Label>& validation,
                     const std::vector<std::string>& listed, Index count);

  Index size() const { return std::ssize(names); }
  // For all the distinct labels of one split. -1 for a label of no class.
  std::vector<Index> classes_of(const std::vector<Label>& labels) const;

  bool operator==(const ClassMap&) const = default;
};

}  // namespace trainerd
