// This header configures and creates the exchange of an elastic job, which works without MPI.
#pragma once

#include "base/version.h"
#include "comm/exchange.h"
#include "comm/membership/task_identity.h"
#include "comm/ps/server.h"
#include "comm/rpc/token.h"

namespace trainerd::inline comm {

// The train folder has been moved or removed, so the job cannot start another generation.
// It has the status of bad input, because a scheduler that retried would start the run over.
class FolderGone : public Failure {
 public:
  explicit FolderGone(const std::string& message) : Failure("") {
    Error::operator=(Error(ExitStatus::bad_input, message));
  }
};

// An Arbiter uses the shared train folder to choose between rival proposals for a generation. A
// job's mark in the folder shows who shares it. Calls come from a background thread, and may hang.
class Arbiter {
 public:
  virtual ~Arbiter() = default;

  virtual void mark(std::uint64_t job) = 0;
  virtual void unmark(std::uint64_t job) = 0;
  virtual bool has_mark(std::uint64_t job) = 0;
  // Tries what `offer` will need, and returns false if the file system does not support it.
  virtual bool can_decide(std::uint64_t job) = 0;
  // Returns the first proposal that any process offered for generation `number`, or nullopt if the
  // job has ended or another has taken the folder. Throws FolderGone or Failure.
  virtual std::optional<std::string> offer(std::uint64_t job, Index number,
                                           const std::string& bytes) = 0;
};

struct GroupOptions {
  TaskIdentity identity;
  Keyring keyring;
  Descriptor listener{};  // If this is empty, the group opens its own socket.
  std::string interfaces{};
  PortRange ports{};
  bool encrypts_tensors = true;
  std::vector<std::string> required_settings{};  // All must share these, each as "name value".
  std::string version = kVersion;
  bool is_finished = false;  // The run is complete, and worker 0 only tells its peers so.

  // A running job may also be found at these peers. Each entry is one peer's list of addresses.
  std::vector<std::string> peer_addresses{};
  Path peers_file{};  // Peers' addresses are saved here for a process that replaces this one.
  std::shared_ptr<Arbiter> arbiter{};
  double peer_timeout_seconds = 5;
  double exchange_timeout_seconds = 60;  // This limits the wait for a live worker.
  bool is_elastic = true;                // Otherwise any fault ends the job.

  ServerHooks hooks{};
  std::function<void()> request_stop = [] {};
};

// Starts looking for the job in the background. The exchange has a `group()`. Throws BadInput.
std::unique_ptr<Exchange> make_group_exchange(GroupOptions options);

}  // namespace trainerd::inline comm
