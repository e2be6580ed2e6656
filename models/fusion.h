#pragma once

#include "kernels/backend.h"
#include "models/model.h"

namespace trainerd {

// Folds adds into the batch norms before them, and ReLUs into batch norms, convolutions and dense
// layers, where the back end has such a kernel and nothing else reads the value in between.
// Tensors and the numbers of values stay as they were.
Model fuse(Model model, const Backend& backend);

}  // namespace trainerd
