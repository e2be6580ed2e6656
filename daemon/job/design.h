#pragma once

#include "daemon/job/settings.h"
#include "models/zoo.h"

namespace trainerd {

// All of these throw BadInput.

// Reads the file that --model may name, so that no other process needs to.
Settings with_model_file(Settings given);

// The zoo's or the file's, with the pixel scaling that the settings ask for.
Design design_in(const Settings& settings);
Model model_in(const Settings& settings, Shape input, Index classes);

}  // namespace trainerd
