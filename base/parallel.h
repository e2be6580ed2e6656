// These loops spread work over the OpenMP threads.
#pragma once

#include <exception>
#include <vector>

#include "base/index.h"

namespace trainerd {

// Runs body(0) to body(count - 1) in parallel. `body` must not throw. Callers must split their work
// by shape and not by the thread count, so that results do not depend on the thread count.
template <class Body>
void parallel_for(Index count, const Body& body) {
#pragma omp parallel for schedule(static) if (count > 1)
  for (Index item = 0; item < count; ++item) body(item);
}

// Use this for items that take unequal times or may throw. It rethrows the lowest item's error.
template <class Body>
void parallel_tasks(Index count, const Body& body) {
  std::vector<std::exception_ptr> errors(count);
#pragma omp parallel for schedule(dynamic) if (count > 1)
  for (Index item = 0; item < count; ++item) {
    try {
      body(item);
    } catch (...) {
      errors[item] = std::current_exception();
    }
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

// Calls `body` with ranges that cover [0, total), each long enough to hide the cost of a call.
template <class Body>
void parallel_pieces(Index total, const Body& body) {
  constexpr Index kPieceLength = 1 << 14;
  parallel_for(ceil_div(total, kPieceLength),
               [&](Index item) { body(piece(item, kPieceLength, total)); });
}

}  // namespace trainerd
