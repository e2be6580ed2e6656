#pragma once

#include "daemon/job/settings.h"

namespace trainerd {

// How many workers --local_workers or --num_gpus ask for on one host. 0 if neither does.
int local_workers_in(const Settings& given);

// What to tell a user whose --variable_update meant something else to tf_cnn_benchmarks.
std::optional<std::string> update_mode_notice(const Settings& settings, int workers);

}  // namespace trainerd
