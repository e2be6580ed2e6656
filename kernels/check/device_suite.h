#pragma once

#include <string>
#include <vector>

#include "kernels/device.h"

namespace trainerd {

// How a device's work on flat buffers and images differs from the host's. It must give the same
// bits.
std::vector<std::string> flat_mismatches(const Device& device);

// That and the op suite: every kernel that a step uses. Empty if all is well.
std::vector<std::string> device_mismatches(const Device& device, Precision precision);

}  // namespace trainerd
