#pragma once

#include <sys/types.h>

#include "base/file.h"
#include "comm/exchange.h"
#include "comm/group/seat.h"

namespace trainerd {

// Who started this process. A launcher only says who we are and who the others are.
struct Launcher {
  const char* name = "";  // Empty for a shell.
  int rank = 0;
  int size = 1;
  bool speaks_open_mpi = false;

  // Open MPI's process on this host: mpirun itself, or its daemon. 0 if there is none.
  pid_t process = 0;
  Path prefix{};

  // How ranks meet without MPI: through the launcher, or on rank 0's host.
  int pmi_socket = -1;
  std::string first_host{};
  std::string job{};

  Path progress_file{};        // For a daemon to show.
  std::optional<Seat> seat{};  // In a job that exchanges over our own RPC.

  static Launcher detect();

  // Null unless it has started several ranks with Open MPI. Throws BadInput.
  std::unique_ptr<Exchange> join_mpi();

  // True if the user said where ranks may run, as opposed to mpirun's binding them by default.
  bool has_chosen_binding() const;
  bool output_is_terminal() const;
};

// Of a list like "a[08-10,15],b".
std::string first_in_slurm_list(std::string_view list);

}  // namespace trainerd
