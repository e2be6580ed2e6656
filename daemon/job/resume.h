#pragma once

#include <vector>

#include "daemon/job/settings.h"

namespace trainerd {

// The settings of a resumed run: what is given now, and the saved ones for the rest.
Settings inherit(const Settings& given, const Settings& saved);

// The given settings that would change the saved run's result, each as a phrase.
std::vector<std::string> changes(const Settings& given, const Settings& saved);

}  // namespace trainerd
