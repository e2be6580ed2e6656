#pragma once

#include "data/classes.h"
#include "models/safetensors.h"

namespace trainerd {

// A class map, as weights and checkpoints store it.
Metadata metadata_of(const ClassMap& classes);
// Empty if there is none.
ClassMap classes_in(const Metadata& metadata);

}  // namespace trainerd
