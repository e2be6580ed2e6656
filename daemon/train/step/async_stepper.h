// In asynchronous training the parameter servers hold the state. A worker sends them the gradients
// of its own slices, which they apply at once, and it gets the newest weights in return.
//
// Only the StepResults are all-gathered, and a worker waits for a step's only after it has sent
// --max_staleness more steps. That bounds the staleness, and gives all workers the same results.
#pragma once

#include "comm/parameter_store.h"
#include "daemon/train/step/worker.h"

namespace trainerd::train {

// This is a collective, in which the servers receive the chief's state.
std::unique_ptr<Stepper> make_async_stepper(const Workload& workload, Worker& worker,
                                            Exchange& exchange, const Position& start,
                                            Stepper::Options options);

// Replaces the worker's state with what the servers hold now.
void fetch_state(ParameterStore& store, const Model& model, Worker& worker);

}  // namespace trainerd::train
