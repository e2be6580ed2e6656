#pragma once

#include <list>
#include <map>

#include "comm/group/options.h"
#include "comm/group/roster.h"
#include "comm/rpc/call.h"

namespace trainerd {

// A process's connections within its job. Those for notes are made when there is one to send, and
// dropped when they fall silent. It lives on the network's thread.
class Switchboard {
 public:
  struct Hooks {
    // The last word for a caller that has no place here, or nothing.
    std::function<std::optional<wire::Note>(const wire::Hello&)> vet;
    std::function<void(const wire::Note&)> on_note;
    std::function<void(ProcessId)> on_loss;
    std::function<void(const wire::Hello&, SharedChannel)> on_worker;
    std::function<void(const CallFault&)> on_lobby_fault;
  };

  Switchboard(Network& network, const GroupOptions& options, wire::Hello own, Hooks hooks);
  Switchboard(const Switchboard&) = delete;
  Switchboard& operator=(const Switchboard&) = delete;
  ~Switchboard();

  // Those that it accepts.
  std::vector<std::string> keys();
  // From here on it reads no token from a disk, which may hang.
  void keep_tokens();

  void answer(SharedChannel caller);
  void send(const wire::Hello& to, const wire::Note& note);
  SharedChannel connect(const wire::Hello& server, const wire::Hello& hello);
  void tick(double seconds);

 private:
  struct Link;
  class Port;

  std::vector<std::string> keys_for(const std::vector<std::string>& purposes);
  SharedChannel dial(const wire::Hello& to, std::function<void(const CallFault&)> on_fault);
  bool greet(Link& link, const wire::Hello& caller);
  void hear(Link& link, wire::Note note);
  void drop(Link& link, bool is_loss);

  Network& network_;
  const GroupOptions& options_;
  wire::Hello own_;
  Hooks hooks_;
  std::string lobby_purpose_;
  std::optional<std::vector<std::string>> tokens_;
  std::list<std::shared_ptr<Link>> links_;
  std::map<ProcessId, Link*> by_id_;
  std::map<std::string, Link*> by_door_;
};

}  // namespace trainerd
