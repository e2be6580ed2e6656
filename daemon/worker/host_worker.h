#pragma once

#include "daemon/worker/worker.h"
#include "kernels/host_backend.h"

namespace trainerd {

// `backend` is the workload's.
std::unique_ptr<Worker> make_host_worker(const Workload& workload, const HostBackend& backend,
                                         Plans&& plans, Exchange& exchange);

}  // namespace trainerd
