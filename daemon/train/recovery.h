// This header has the entry point of training, which keeps a worker in its job through failures.
#pragma once

#include "daemon/config/run_request.h"
#include "daemon/launch/rendezvous.h"

namespace trainerd::train {

// The worker prepares its run and trains. Whenever a generation ends, it takes its place in the
// next one. Throws WorkerExit if the job goes on without this worker.
ExitStatus run_training(const launch::Launcher& launcher, launch::Rendezvous& rendezvous,
                        const config::RunRequest& request);

}  // namespace trainerd::train
