// A ConnectionPool holds a process's connections within its job. Connections for notes are opened
// on demand and dropped when they fall silent. It runs on the network thread.
#pragma once

#include <list>
#include <map>

#include "comm/membership/options.h"
#include "comm/membership/roster.h"
#include "comm/rpc/connect.h"

namespace trainerd::inline comm {

class ConnectionPool {
 public:
  struct Hooks {
    // Returns the note that turns a peer away, or nullopt to accept the peer.
    std::function<std::optional<wire::Note>(const wire::Hello&)> refusal_for;
    std::function<void(const wire::Note&)> on_note;
    std::function<void(ProcessId)> on_loss;
    std::function<void(const wire::Hello&, SharedChannel)> on_worker;
    std::function<void(const DialResult&)> on_rendezvous_error;
  };

  ConnectionPool(Network& network, const GroupOptions& options, wire::Hello own, Hooks hooks);
  ConnectionPool(ConnectionPool&&) = delete;
  ~ConnectionPool();

  // Returns the TLS keys that this process accepts.
  std::vector<std::string> keys();
  // After this call the pool reads no more tokens from disk, because a disk may hang.
  void cache_tokens() { tokens_ = tokens(); }

  void answer(SharedChannel caller);
  void send(const wire::Hello& to, const wire::Note& note);
  SharedChannel connect(const wire::Hello& server, const wire::Hello& hello);
  void tick(double seconds);

 private:
  struct Link;
  class Reader;

  std::vector<std::string> tokens() const { return tokens_ ? *tokens_ : options_.keyring.tokens(); }
  SharedChannel dial(const wire::Hello& to, std::function<void(const DialResult&)> on_done);
  bool greet(Link& link, const wire::Hello& caller);
  void on_note(Link& link, wire::Note note);
  void drop(Link& link, bool is_loss);

  Network& network_;
  const GroupOptions& options_;
  wire::Hello own_;
  Hooks hooks_;
  std::string rendezvous_purpose_;
  std::optional<std::vector<std::string>> tokens_;
  std::list<std::shared_ptr<Link>> links_;
  std::map<ProcessId, Link*> by_id_;
  std::map<std::string, Link*> by_address_;
};

}  // namespace trainerd::inline comm
