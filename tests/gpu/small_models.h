// These models are small enough for the emulator, and between them give every candidate a place.
#pragma once

#include "models/zoo/zoo.h"

namespace trainerd {

constexpr Index kSmallClasses = 10;

// The names are "residual", "bottleneck", "hybrid" and those of the zoo.
Model build_small_model(const std::string& name, Index side);

}  // namespace trainerd
