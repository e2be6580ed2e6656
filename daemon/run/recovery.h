#pragma once

#include "daemon/launch/joining.h"

namespace trainerd {

// A worker's whole life in a training job: it sets up, trains, and whenever a generation ends finds
// its place in the next. Throws Departure if the job goes on without it.
ExitStatus train(const Launcher& launcher, Joining& joining, const Settings& given);

}  // namespace trainerd
