#pragma once

#include "base/error.h"
#include "daemon/setup.h"

namespace trainerd {

// Trains to the end or until a stop is requested. All ranks return the same status, or throw.
ExitStatus train(Setup& setup);

// For --eval. It only reads the train folder, so it can run beside the training.
void evaluate(Setup& setup);

}  // namespace trainerd
