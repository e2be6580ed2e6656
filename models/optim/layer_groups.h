// Layer-wise learning-rate decay sorts a model's tensors into groups by their depth. The groups
// come from the graph and the tensors' names, so every model has them. docs/models.md gives the
// rules.
#pragma once

#include <vector>

#include "models/graph/model.h"

namespace trainerd::inline models {

// Returns, for each of Model::tensors, how many groups lie between it and the model's output. That
// is 0 for the head, 1 for the last block, and so on. Fusing and freezing do not change the result.
std::vector<Index> groups_from_head(const Model& model);

}  // namespace trainerd::inline models
