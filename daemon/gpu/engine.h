#pragma once

#include "daemon/engine.h"

namespace trainerd {

// A collective: each rank opens its card, and they connect. Throws a SharedError.
std::unique_ptr<Engine> make_gpu_engine(const Job& job, const Machine& machine, Exchange& exchange);

}  // namespace trainerd
