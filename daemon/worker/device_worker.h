#pragma once

#include "daemon/worker/link.h"
#include "daemon/worker/worker.h"

namespace trainerd {

// `device` is the workload's back end. This runs every kernel once, which tunes it.
std::unique_ptr<Worker> make_device_worker(const Workload& workload, const Device& device,
                                           Link& link, Plans&& plans, Exchange& exchange,
                                           const Accelerator& decoding = {});

}  // namespace trainerd
