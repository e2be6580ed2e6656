#pragma once

#include <cuda_runtime_api.h>

#include "comm/reducer.h"

namespace trainerd {

// What the workers meet under. One of them makes it, and each is good for one reducer.
std::string make_nccl_id();

// Sums on a stream of its own, in the order of `work`. It returns once a first small sum has come
// out right. Throws LinkFailure.
std::unique_ptr<Reducer> make_nccl_reducer(cudaStream_t work, const LinkOptions& options);

}  // namespace trainerd
