// This header declares the seam through which tests plant faults in the CPU back end.

#pragma once

#include "kernels/host_backend.h"

namespace trainerd::inline kernels {

// Every new CPU back end passes through this function, which returns it unchanged. A test program
// can define the function itself to wrap the back end. The linker then prefers that
// definition, because the one in decorator.cpp is weak.
std::unique_ptr<HostBackend> decorate_cpu_backend(std::unique_ptr<HostBackend> backend);

}  // namespace trainerd::inline kernels
