#pragma once

#include "daemon/job/settings.h"

namespace trainerd {

// What to ask a scheduler for. It comes from the model's plan at its own input size, since the data
// and the GPUs are elsewhere.
struct RoleNeeds {
  Index worker_cores;
  Index worker_mib;
  Index ps_mib;
  Index least_worker_bytes;  // With no margin and no data.
  Index checkpoint_bytes;

  // Throws BadInput.
  static RoleNeeds of(const Settings& given, Index workers, bool is_on_gpu);
};

}  // namespace trainerd
