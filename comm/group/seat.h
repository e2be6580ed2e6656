#pragma once

#include <fmt/core.h>

#include <optional>

#include "comm/rpc/address.h"

namespace trainerd {

// What a launcher tells a process: who it is, and where worker 0 waits for all.
struct Seat {
  std::string job;  // Tells it from other jobs with the same token.
  bool is_ps = false;
  int index = 0;
  int workers = 1;  // At the start. One that is added later has an index past them.
  int ps_count = 0;
  std::vector<Address> lobby{};
  bool is_by_hand = false;  // A person gave the addresses, and reads each process's output.
  bool may_serve = true;    // With no ps, a worker has a shard of the server unless this is off.
  std::optional<Address> address{};  // By default it finds its own.
  // Among its host's workers, for one that cannot ask them.
  int local_index = 0;
  int local_workers = 1;

  bool is_founder() const { return !is_ps && index == 0; }
  bool serves() const { return is_ps || (ps_count == 0 && may_serve); }
  std::string name() const { return fmt::format("{} {}", is_ps ? "ps" : "worker", index); }
};

}  // namespace trainerd
