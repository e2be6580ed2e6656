// This header creates the exchange of a job that was started by mpirun or srun.
#pragma once

#include "base/file.h"
#include "comm/exchange.h"

namespace trainerd::inline comm {

// Joins the launcher's MPI job. A process may call this only once. `prefix` is the folder where the
// launcher is installed, or empty. Destroying the exchange waits for the other ranks, except after
// an abort. In that case the launcher ends them when this process exits.
std::unique_ptr<Exchange> make_mpi_exchange(const Path& prefix);

}  // namespace trainerd::inline comm
