#pragma once

#include "base/file.h"
#include "daemon/job/settings.h"

namespace trainerd {

struct HubModel {
  Path weights;
  Settings settings;  // The model and the input that its config names.
};

// For a name like "timm/resnet18.a1_in1k". It is downloaded once, into the user's cache. Throws
// BadInput and Failure.
HubModel fetch_from_hub(const std::string& name);

}  // namespace trainerd
