#pragma once

#include "daemon/page/history.h"

namespace trainerd {

// Classifies the run's validation images, and draws each class's accuracy, the confusion matrix and
// the worst mistakes as HTML. `given` are the command's flags. Throws Error.
std::string verdict_on(const History& run, const Settings& given);

}  // namespace trainerd
