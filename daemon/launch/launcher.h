// Finds out from the environment which launcher started this process: mpirun, srun, torchrun, a PMI
// launcher, or none. A launcher only tells a process its rank and how to find the others.
#pragma once

#include <sys/types.h>

#include "base/file.h"
#include "comm/exchange.h"
#include "comm/membership/task_identity.h"

namespace trainerd::launch {

struct Launcher {
  const char* name = "";  // Empty for a shell.
  int rank = 0;
  int size = 1;
  bool speaks_open_mpi = false;
  bool is_alone_in_srun_shell = false;  // SLURM has more tasks, but they do not run this command.

  pid_t process = 0;  // mpirun or its daemon on this host, or 0 if there is neither.
  Path prefix{};      // Where that Open MPI is installed.

  // Without Open MPI, the ranks meet through the launcher's PMI socket or on rank 0's host.
  int pmi_socket = -1;
  std::string first_host{};
  std::string job{};

  Path progress_file{};                    // A node daemon reads the progress from it.
  std::optional<TaskIdentity> identity{};  // Set if the job uses trainerd's own RPC.

  static Launcher detect();

  // Returns null unless there are several Open MPI ranks. Throws BadInput.
  std::unique_ptr<Exchange> join_mpi();
  // Returns rank 0's `text` on all ranks, through version 1 of the Process Management Interface of
  // MPICH and Intel MPI. A process can call it only once. Throws Failure.
  std::string broadcast_through_pmi(const std::string& text) const;

  // Whether the user chose the ranks' cores, as opposed to mpirun's default binding.
  bool has_chosen_binding() const;
  bool output_is_terminal() const;
};

}  // namespace trainerd::launch
