#pragma once

#include "base/version.h"
#include "comm/exchange.h"
#include "comm/group/seat.h"
#include "comm/ps/server.h"
#include "comm/rpc/token.h"

namespace trainerd {

// A folder that a job's processes may share. Calls come from another thread, and may hang.
class Arbiter {
 public:
  virtual ~Arbiter() = default;

  virtual void mark(std::uint64_t job) = 0;
  virtual void unmark(std::uint64_t job) = 0;
  virtual bool has_mark(std::uint64_t job) = 0;
  // The first that anyone offered under this number. Nothing once the mark has gone. Throws
  // Failure.
  virtual std::optional<std::string> offer(std::uint64_t job, Index number,
                                           const std::string& bytes) = 0;
};

struct GroupOptions {
  Seat seat;
  Keyring keyring;
  Descriptor listener{};  // By default one is opened.
  std::string interfaces{};
  PortRange ports{};
  bool encrypts_tensors = true;
  std::vector<std::string> terms{};  // What all must agree on: a name, a space and a value.
  std::string version = kVersion;
  bool is_finished = false;  // Worker 0 only tells that to those who call.

  // Where else a job that runs may be found, each a list of addresses.
  std::vector<std::string> doors{};
  Path doors_file{};  // It keeps some there, for a process that takes its place.
  std::shared_ptr<Arbiter> arbiter{};
  double timeout_seconds = 5;
  double patience_seconds = 60;  // With a worker that is alive.
  bool carries_on = true;        // Otherwise any fault ends the job.

  ServerHooks hooks{};
  std::function<void()> request_stop = [] {};
};

// Starts to look for the job, in the background. The exchange has a `group`. Throws BadInput.
std::unique_ptr<Exchange> make_group_exchange(GroupOptions options);

}  // namespace trainerd
