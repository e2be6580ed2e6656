#pragma once

#include "daemon/gpu/driver.h"
#include "daemon/gpu/plugin.h"

namespace trainerd {

struct LoadedPlugin {
  const GpuPlugin* plugin;
  std::string description;  // Its checksum, and the versions of the libraries that compute.
};

// Loads the newest plug-in beside the program that the driver, the card and the installed libraries
// allow. Throws BadInput, with what is lacking and how to get it.
LoadedPlugin load_gpu_plugin(const Driver& driver, const Card& card);

}  // namespace trainerd
