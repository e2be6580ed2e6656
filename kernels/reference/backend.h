// The reference back end uses plain NCHW loops that sum in double precision. It is slow, and every
// other back end is checked against it.
#pragma once

#include "kernels/host_backend.h"

namespace trainerd::inline kernels {

std::unique_ptr<HostBackend> make_reference_backend();
std::unique_ptr<Kernel> make_reference_kernel(const KernelSpec& spec);

}  // namespace trainerd::inline kernels
