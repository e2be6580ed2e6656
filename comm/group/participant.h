#pragma once

#include "comm/group/membership.h"
#include "comm/ps/client.h"
#include "comm/ps/server.h"

namespace trainerd {

// One process's whole part in a job: its membership, and for each generation a new shard of the
// server and a new client. Nothing of one generation's exchange reaches another's. It has no
// socket, file, clock or thread, so the simulator runs it as it is.
class Participant {
 public:
  Participant(Membership::Options options, World& world, ServerHooks hooks,
              Client::Hooks client_hooks);
  Participant(const Participant&) = delete;
  Participant& operator=(const Participant&) = delete;
  ~Participant() { close(); }

  Membership membership;

  // Call it after anything that may have changed the membership or failed the client.
  void catch_up();
  // A worker calls this process's shard.
  void admit(const wire::Hello& caller, SharedChannel channel);

  // The generation that it is a member of, or null.
  const SharedRoster& generation() const { return generation_; }
  // Null unless it is a worker of `generation`.
  Client* client_in(const SharedRoster& generation) const {
    return generation == generation_ ? client_.get() : nullptr;
  }
  Index received_bytes() const { return shelves_.received_bytes; }

 private:
  void open();
  void close();

  World& world_;
  ServerHooks hooks_;
  Client::Hooks client_hooks_;
  SharedRoster generation_;
  Server::Shelves shelves_;
  std::unique_ptr<Server> server_;
  std::unique_ptr<Client> client_;
  std::vector<std::pair<wire::Hello, SharedChannel>> early_;  // They knew of a generation first.
};

}  // namespace trainerd
