// These helpers ask oneDNN about the CPU, and control how many threads it uses.
#pragma once

#include <dnnl.h>
#include <omp.h>

#include <exception>

#include "base/parallel.h"

namespace trainerd::inline kernels::cpu {

// Each of oneDNN's ISA levels includes the bits of those that it builds on.
inline bool has_isa(dnnl_cpu_isa_t level) {
  return (dnnl_get_effective_cpu_isa() & level) == level;
}
inline bool has_amx() { return has_isa(dnnl_cpu_isa_avx512_core_amx); }

// oneDNN splits its sums by the number of threads that it sees. In this scope it sees one.
class SingleThreadScope {
 public:
  SingleThreadScope() { omp_set_num_threads(1); }
  SingleThreadScope(const SingleThreadScope&) = delete;
  SingleThreadScope& operator=(const SingleThreadScope&) = delete;
  ~SingleThreadScope() { omp_set_num_threads(threads_); }

 private:
  int threads_ = omp_get_max_threads();
};

// Each item of this parallel_for may call oneDNN, on one thread, and may throw.
template <class Body>
void parallel_for_onednn(Index count, const Body& body) {
  std::exception_ptr error;
  parallel_for(count, [&](Index item) {
    try {
      const SingleThreadScope single_thread;
      body(item);
    } catch (...) {
#pragma omp critical
      error = std::current_exception();
    }
  });
  if (error) std::rethrow_exception(error);
}

}  // namespace trainerd::inline kernels::cpu
