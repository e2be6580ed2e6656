// This header has the entry point of --eval.
#pragma once

#include "daemon/config/run_request.h"
#include "daemon/launch/launcher.h"

namespace trainerd::train {

// It only reads the train folder, so it can run while another job trains there.
void evaluate(const launch::Launcher& launcher, Exchange& exchange,
              const config::RunRequest& request);

}  // namespace trainerd::train
