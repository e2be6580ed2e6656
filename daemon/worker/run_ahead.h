#pragma once

#include "comm/store.h"
#include "daemon/worker/stepper.h"

namespace trainerd {

// Asynchronous training. Servers hold the state. A worker sends its own share of each step, which
// they apply at once, and gets the newest weights back.
//
// Only the outcomes are gathered, and a worker waits for a step's only after it has sent
// `max_staleness` more. That is the bound, and it gives all workers the same outcomes in order.
//
// This is a collective, in which the servers get the chief's state.
std::unique_ptr<Stepper> make_run_ahead(const Workload& workload, Worker& worker,
                                        Exchange& exchange, const Position& start,
                                        Stepper::Course course);

// The worker gets all that the servers hold now.
void fetch_state(Store& store, const Model& model, Worker& worker);

}  // namespace trainerd
