#pragma once

#include "kernels/backend.h"

namespace trainerd {

// Plain NCHW loops that sum in double precision: the oracle for every other back end.
std::unique_ptr<Backend> make_reference_backend();

}  // namespace trainerd
