#pragma once

#include "base/version.h"
#include "comm/ps/seat.h"
#include "comm/ps/server.h"
#include "comm/rpc/line.h"

namespace trainerd {

struct MeetingOptions {
  Seat seat;
  Keyring keyring;
  Descriptor listener{};  // By default one is opened where it is needed.
  std::string interfaces{};
  PortRange ports{};
  bool encrypts_tensors = true;
  std::vector<std::string> terms{};  // What all must agree on: a name, a space and a value.
  double patience_seconds = 60;
  ServerHooks hooks{};
  std::string version = kVersion;
  bool is_finished = false;  // Worker 0 only tells that to those who are waiting.
};

// A process's connections within its job.
struct Party {
  explicit Party(const MeetingOptions& options);
  Party(const Party&) = delete;
  Party& operator=(const Party&) = delete;
  ~Party();

  Network network;
  std::unique_ptr<Listener> listener;
  std::unique_ptr<Server> server;
  std::vector<Server::Client> servers;  // Of a worker.
  std::vector<Member> ps_members;
};

// Waits for the job's other processes, which may start in any order, and connects each worker to
// each server. Null if the job was finished before. Throws BadInput if worker 0 refuses us, and an
// Error with the status `stopped` on request.
std::unique_ptr<Party> meet(MeetingOptions options);

std::unique_ptr<Exchange> make_ps_exchange(std::unique_ptr<Party> party, const Seat& seat,
                                           std::function<void()> request_stop);

}  // namespace trainerd
