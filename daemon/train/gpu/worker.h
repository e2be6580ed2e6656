// The GPU's Worker keeps the state on the device, and prefetches the next step's samples while it
// computes. A step is two CUDA graphs: one computes and all-reduces the gradients, and one applies
// them. The host launches the second only once the workers agree that the gradients are good.
#pragma once

#include "daemon/train/gpu/communicator.h"
#include "daemon/train/step/worker.h"

namespace trainerd::train {

// `device` must be the workload's back end. This runs every kernel once, which autotunes it.
std::unique_ptr<Worker> make_gpu_worker(const Workload& workload, const Device& device,
                                        Communicator& communicator, Plans&& plans,
                                        Exchange& exchange, const DeviceDecoder& decoder = {});

}  // namespace trainerd::train
