// A TaskIdentity is what a launcher tells a process: its role, and the rendezvous with worker 0.
#pragma once

#include <fmt/core.h>

#include <optional>

#include "comm/rpc/address.h"

namespace trainerd::inline comm {

struct TaskIdentity {
  std::string job;  // This distinguishes jobs that have the same token.
  bool is_ps = false;
  int index = 0;
  int workers =
      1;  // The job starts with this many. A worker that is added later has a higher index.
  int ps_count = 0;
  std::vector<Address> rendezvous{};
  bool is_by_hand = false;  // A person typed the addresses, and reads each process's output.
  bool may_serve = true;    // In a job with no ps, this worker hosts a shard of the server.
  std::optional<Address> address{};  // If this is empty, the process finds its own address.
  // These place the worker among its host's workers, for when it cannot ask them.
  int local_index = 0;
  int local_workers = 1;

  bool is_first_worker() const { return !is_ps && index == 0; }
  bool serves() const { return is_ps || (ps_count == 0 && may_serve); }
  std::string name() const { return fmt::format("{} {}", is_ps ? "ps" : "worker", index); }
};

}  // namespace trainerd::inline comm
