#pragma once

#include <exception>
#include <vector>

#include "base/index.h"

namespace trainerd {

// Runs body(0) to body(count - 1) on all threads. Results cannot depend on the thread count as long
// as the items do not, so callers cut their work by shape alone. `body` must not throw.
template <class Body>
void parallel_for(Index count, const Body& body) {
#pragma omp parallel for schedule(static) if (count > 1)
  for (Index item = 0; item < count; ++item) body(item);
}

// The same for items that take unequal times and may throw. The first item's error is rethrown.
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

// The same for a flat buffer, in pieces long enough to hide the cost of a call.
template <class Body>
void parallel_pieces(Index total, const Body& body) {
  constexpr Index kPieceLength = 1 << 14;
  parallel_for(ceil_div(total, kPieceLength),
               [&](Index item) { body(piece(item, kPieceLength, total)); });
}

}  // namespace trainerd
