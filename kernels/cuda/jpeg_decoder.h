#pragma once

#include "kernels/device.h"

namespace trainerd::cuda {

// On nvJPEG, which must be loaded or on the system's paths. `target.n` is the most tasks in a call.
std::unique_ptr<JpegDecoder> make_jpeg_decoder(const Device& device, Shape target);

}  // namespace trainerd::cuda
