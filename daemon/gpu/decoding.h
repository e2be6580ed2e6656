#pragma once

#include "data/loader.h"
#include "kernels/device.h"

namespace trainerd {

// Has a device decode a loader's JPEGs into RGB. Its first images are compared with the
// processor's, and a mismatch is a Failure.
Accelerator make_device_decoding(const Device& device, ImageShape target, Index most_samples);

}  // namespace trainerd
