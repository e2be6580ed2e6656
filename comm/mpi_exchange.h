#pragma once

#include "base/file.h"
#include "comm/exchange.h"

namespace trainerd {

// Joins the launcher's MPI job, once in a process's life. `prefix` is where that launcher is
// installed, or empty.
//
// Destroying the exchange waits for the other ranks. After an abort it does not, and the launcher
// ends them when this process exits.
std::unique_ptr<Exchange> make_mpi_exchange(const Path& prefix);

}  // namespace trainerd
