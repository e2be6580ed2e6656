#pragma once

#include "base/index.h"

namespace trainerd::summaries {

// Of every ten steps of mnist_with_summaries, the first only tests.
constexpr Index kUpdatesPerTest = 9;

constexpr Index updates_in(Index max_steps) {
  return max_steps - ceil_div(max_steps, kUpdatesPerTest + 1);
}
// Updates are counted from 1.
constexpr Index step_of_update(Index update) { return update + (update - 1) / kUpdatesPerTest; }
constexpr Index step_of_test(Index updates) { return updates + updates / kUpdatesPerTest; }

}  // namespace trainerd::summaries
