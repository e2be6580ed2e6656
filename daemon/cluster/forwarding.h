#pragma once

#include "daemon/job/settings.h"

namespace trainerd {

// What travels with a job that runs elsewhere.

// Refuses what no host could run, before any is asked. Throws BadInput.
void check_job_flags(const Settings& given);

// Without those that say where to run it. Paths are absolute already.
Settings forwarded_flags(const Settings& given);

// By --env. Throws BadInput.
std::map<std::string, std::string> named_variables(const Settings& given);
// Those, NCCL_* and CUDA_HOME.
std::map<std::string, std::string> forwarded_variables(const Settings& given);

}  // namespace trainerd
