// A Participant is all of one process's protocol state: its Membership, a server shard and a
// client. Each generation gets a new shard and client, so no message crosses generations. It has no
// socket, file, clock or thread, so the simulator runs it unchanged.
#pragma once

#include "comm/membership/membership.h"
#include "comm/ps/client.h"
#include "comm/ps/server.h"

namespace trainerd::inline comm {

class Participant {
 public:
  Participant(Membership::Options options, MembershipIo& io, ServerHooks hooks,
              PsClient::Hooks client_hooks);
  ~Participant() { close(); }

  Membership membership;

  // Call this after anything that may have changed the membership or failed the client.
  void catch_up();
  // Takes a worker's connection to this process's shard.
  void admit(const wire::Hello& caller, SharedChannel channel);

  // Returns the generation that this process is a member of, or null.
  const SharedRoster& generation() const { return generation_; }
  // Returns null unless this process is currently a worker of `generation`.
  PsClient* client_in(const SharedRoster& generation) const {
    return generation == generation_ ? client_.get() : nullptr;
  }
  Index received_bytes() const { return storage_.received_bytes; }

 private:
  void open();
  void close();

  MembershipIo& io_;
  ServerHooks hooks_;
  PsClient::Hooks client_hooks_;
  SharedRoster generation_;
  Server::Storage storage_;
  std::unique_ptr<Server> server_;
  std::unique_ptr<PsClient> client_;
  std::vector<std::pair<wire::Hello, SharedChannel>> early_;  // These are a generation ahead.
};

}  // namespace trainerd::inline comm
