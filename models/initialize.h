#pragma once

#include <cstdint>
#include <span>

#include "models/model.h"

namespace trainerd {

// Gives every tensor its starting values, as a function of the seed.
void initialize(const Model& model, std::uint64_t seed, std::span<float> state);

}  // namespace trainerd
