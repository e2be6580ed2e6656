// A transformer's head reads only its first token. So after the last attention, nothing needs the
// other tokens, and most of the last block's work can be left out.
#pragma once

#include "models/graph/model.h"

namespace trainerd::inline models {

// Layers that treat each token alone are cut down to the leading rows that are read. The loss and
// all gradients stay the same, and so do the random masks. New values follow the model's own.
Model without_unread_tokens(Model model);

}  // namespace trainerd::inline models
