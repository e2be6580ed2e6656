#pragma once

#include <functional>

#include "comm/reducer.h"
#include "daemon/worker/sum_layout.h"
#include "kernels/backend.h"

namespace trainerd {

// Times a few sums. It is a collective on the reducer alone, and all workers get the same answer.
// `scratch` is in the back end's memory, and its first MiB is left as zeros. `await` waits for the
// back end.
LinkSpeed measure_link(Reducer& reducer, const Backend& backend, std::span<float> scratch,
                       const std::function<void()>& await);

}  // namespace trainerd
