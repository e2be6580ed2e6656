#include "data/dataset.h"

#include "base/text.h"

namespace trainerd::inline data {

std::vector<Index> Data::classes_of(std::int32_t label) const {
  if (!targets) return {label};
  std::vector<Index> own;
  for (Index c = 0; c < classes.size(); ++c) {
    if (classes.task.kind == TaskKind::regression || targets->row(label)[c] > 0) own.push_back(c);
  }
  return own;
}

std::string Data::label_text(std::int32_t label) const {
  std::vector<std::string> parts;
  for (const Index c : classes_of(label)) {
    parts.push_back(classes.task.kind == TaskKind::regression
                        ? fmt::format("{:.9g}", targets->row(label)[c])
                        : classes.names[c]);
  }
  return join(parts, "|");
}

std::vector<Index> Data::class_counts(const Dataset& split) const {
  std::vector<Index> counts(classes.size());
  for (Index i = 0; i < split.size(); ++i) {
    if (!targets) {
      ++counts[split.label(i)];
      continue;
    }
    for (const Index c : classes_of(split.label(i))) ++counts[c];
  }
  return counts;
}

}  // namespace trainerd::inline data
