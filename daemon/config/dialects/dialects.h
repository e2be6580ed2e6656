// Accepts the command lines of the tools that trainerd replaces: tf_cnn_benchmarks, paddle_trainer
// and mnist_with_summaries. docs/migrating.md describes them.
#pragma once

#include "daemon/config/settings.h"

namespace trainerd::config {

// Replaces another tool's flags with trainerd's own. Translating twice changes nothing more. Throws
// BadInput.
Settings translated(const Settings& given);

// Each returns the settings that one tool's flags imply. Flags that the user gave override them.
Settings implied_by_tf(const Settings& given);
Settings implied_by_paddle(const Settings& given);
Settings implied_by_summaries(const Settings& given);

// These convert between the steps of mnist_with_summaries and weight updates. Of every ten of its
// steps, the first only evaluates.
namespace summaries {
constexpr Index kUpdatesPerTest = 9;

constexpr Index updates_in(Index max_steps) {
  return max_steps - ceil_div(max_steps, kUpdatesPerTest + 1);
}
// Updates are counted from 1.
constexpr Index step_of_update(Index update) { return update + (update - 1) / kUpdatesPerTest; }
constexpr Index step_of_test(Index updates) { return updates + updates / kUpdatesPerTest; }
}  // namespace summaries

}  // namespace trainerd::config
