// These checks compare a GPU with the host before trainerd trains on a GPU that is new to it. Each
// returns a line for every mismatch.
#pragma once

#include <string>
#include <vector>

#include "kernels/device.h"

namespace trainerd::inline kernels {

// Work on flat buffers and images must give the same bits as on the host.
std::vector<std::string> flat_mismatches(const Device& device);

// This runs the op suite too, and so covers every kernel that a step uses.
std::vector<std::string> device_mismatches(const Device& device, Precision precision);

}  // namespace trainerd::inline kernels
