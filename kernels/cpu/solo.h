#pragma once

#include <omp.h>

#include <exception>

#include "base/parallel.h"

namespace trainerd::cpu {

// oneDNN splits its sums by the number of threads that it sees. While a Solo lives, it sees one.
class Solo {
 public:
  Solo() { omp_set_num_threads(1); }
  Solo(const Solo&) = delete;
  Solo& operator=(const Solo&) = delete;
  ~Solo() { omp_set_num_threads(threads_); }

 private:
  int threads_ = omp_get_max_threads();
};

// A parallel_for in which each item may call oneDNN, on one thread, and may throw.
template <class Body>
void parallel_solos(Index count, const Body& body) {
  std::exception_ptr error;
  parallel_for(count, [&](Index item) {
    try {
      const Solo solo;
      body(item);
    } catch (...) {
#pragma omp critical
      error = std::current_exception();
    }
  });
  if (error) std::rethrow_exception(error);
}

}  // namespace trainerd::cpu
