#pragma once

#include "data/dataset.h"

namespace trainerd {

// Moves a share of each class of the training data to the validation. Which samples move follows
// from their identities alone: not from the seed, and hardly from what else is in the set.
void hold_out(Data& data, double share);

}  // namespace trainerd
