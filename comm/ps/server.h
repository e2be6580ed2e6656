#pragma once

#include <map>
#include <optional>

#include "comm/rpc/channel.h"
#include "comm/store.h"

namespace trainerd {

namespace wire {
class Request;
}

struct ServerHooks {
  Store::Rule rule;
  std::function<bool()> wants_stop;
};

// One shard of the parameter server, for one generation. It combines the parts that all workers
// send under one id, and sends each the result, so a synchronous job leaves no state here. It has
// no socket or clock, and lives on its channels' thread.
class Server {
 public:
  // What outlasts a generation.
  struct Shelves {
    std::map<Index, std::vector<std::vector<std::byte>>> parts;
    Index received_bytes = 0;
  };

  Server(int workers, Shelves& shelves, ServerHooks hooks);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  void seat(int rank, SharedChannel channel);

 private:
  class Port;
  using Buffer = std::shared_ptr<std::vector<std::byte>>;
  struct Round {
    int kind;
    int root;
    Index bytes;
    std::vector<Buffer> parts;  // By worker. A sum keeps only its total, in the first.
    std::vector<bool> has_come;
    Index missing;
    bool is_for_root;
  };

  Buffer buffer_of(Index bytes);
  void take(int worker, const wire::Request& request, Buffer payload);
  void contribute(int worker, const wire::Request& request, Buffer payload);
  void add_term(Round& round, Buffer term);
  Buffer result_of(const Round& round);
  void answer(Index id, const Round& round);
  void serve_store(int worker, const wire::Request& request, const Buffer& payload);
  void reply(int worker, Index id, const Buffer& payload);
  void lose(int worker);
  void tell_of_loss(Channel& channel) const;

  std::vector<SharedChannel> workers_;
  Shelves& shelves_;
  ServerHooks hooks_;
  std::vector<Buffer> buffers_;
  std::map<std::tuple<Index, bool, bool>, Round> rounds_;  // By id, and by the leg of its part.
  std::optional<int> lost_;
};

}  // namespace trainerd
