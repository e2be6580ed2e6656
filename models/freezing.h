#pragma once

#include "models/model.h"

namespace trainerd {

// Fixes the tensors of all layers up to the last one whose name is `last`, or starts with that and
// a dot. "body" stands for all but the head. Throws BadInput.
Model frozen_up_to(Model model, const std::string& last);

}  // namespace trainerd
