// This header tells the user, when a job starts, which failures that job will survive.
#pragma once

#include "comm/membership/group.h"

namespace trainerd::train {

// Logs one line. It is a warning, with a remedy, if the job survives less than its launcher allows.
void log_protection(const Generation& first, bool has_train_folder);

}  // namespace trainerd::train
