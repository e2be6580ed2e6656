// read_place() takes one place from a survey of all its sources to the reading of the chosen ones.

#pragma once

#include "base/thread_pool.h"
#include "data/discovery/open.h"
#include "data/discovery/survey.h"

namespace trainerd::inline data {

// All workers must call this together. It throws BadInput. `training_heading` is the column that a
// table at another place has taken its labels from.
Reading read_place(const SharedStorage& storage, const Place& place, const DataOptions& options,
                   const std::string& training_heading, const Peers& peers);

// A hung mount never answers, so this runs `work` on a thread and enforces the timeout. The thread
// may outlive the call, so `work` must own all that it uses.
template <class Work>
auto await_storage(const SharedStorage& storage, Work work) {
  ThreadPool pool(1);
  return storage->await(pool.start(std::move(work)));
}

}  // namespace trainerd::inline data
