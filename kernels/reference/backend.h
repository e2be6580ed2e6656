#pragma once

#include "kernels/host_backend.h"

namespace trainerd {

// Plain NCHW loops that sum in double precision: the oracle for every other back end.
std::unique_ptr<HostBackend> make_reference_backend();

}  // namespace trainerd
