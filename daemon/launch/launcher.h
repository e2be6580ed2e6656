#pragma once

#include <sys/types.h>

#include "base/file.h"
#include "comm/exchange.h"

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

  static Launcher detect();

  // Throws BadInput where ranks cannot reach each other, rather than let each train alone.
  std::unique_ptr<Exchange> connect() const;

  // True if the user said where ranks may run, as opposed to mpirun's binding them by default.
  bool has_chosen_binding() const;
  bool output_is_terminal() const;
};

}  // namespace trainerd
