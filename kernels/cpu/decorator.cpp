#include "kernels/cpu/decorator.h"

namespace trainerd::inline kernels {

[[gnu::weak]] std::unique_ptr<HostBackend> decorate_cpu_backend(
    std::unique_ptr<HostBackend> backend) {
  return backend;
}

}  // namespace trainerd::inline kernels
