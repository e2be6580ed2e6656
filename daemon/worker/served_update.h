#pragma once

#include "comm/store.h"
#include "kernels/update.h"

namespace trainerd {

// The rows of a part of the model, on an asynchronous server. The first two are as long as the
// step's sum has grains there. The slots end where the learned tensors do.
enum ServedRow { kServedWeights, kServedTreatments, kServedSlots };

// How one worker's share of a step changes the state.
struct ServedRecipe {
  Commit commit;  // Its gradient factor turns the worker's terms into their mean.
  float statistics_factor = 1;
};

// The rule that servers apply. They need no model for it.
void apply_served_update(Store::Rows rows, std::span<std::byte> sum, std::string_view recipe);

}  // namespace trainerd
