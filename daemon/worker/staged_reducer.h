#pragma once

#include "comm/reducer.h"
#include "kernels/device.h"

namespace trainerd {

// Sums a device's buckets by way of the host, for workers that NCCL cannot join.
std::unique_ptr<Reducer> make_staged_reducer(const Device& device, Exchange& exchange);

}  // namespace trainerd
