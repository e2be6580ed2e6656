#pragma once

#include "daemon/setup.h"

namespace trainerd {

// For --eval. It only reads the train folder, so it can run beside the training.
void evaluate(const Launcher& launcher, Exchange& exchange, Settings given);

}  // namespace trainerd
