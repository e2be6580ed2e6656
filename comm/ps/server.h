// A Server is one shard of the parameter server, for one generation. It combines the parts that the
// workers send under one id and returns the result, so synchronous training leaves no state here.
// It has no socket or clock, and runs on its channels' thread.
#pragma once

#include <map>
#include <optional>

#include "comm/parameter_store.h"
#include "comm/rpc/channel.h"

namespace trainerd::wire {
class Request;
}

namespace trainerd::inline comm {

struct ServerHooks {
  ParameterStore::Rule rule;
  std::function<bool()> wants_stop;
};

class Server {
 public:
  // Storage holds the ParameterStore's parts, and outlives a generation.
  struct Storage {
    std::map<Index, std::vector<std::vector<std::byte>>> parts;
    Index received_bytes = 0;
  };

  Server(int workers, Storage& storage, ServerHooks hooks);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  void attach(int rank, SharedChannel channel);

 private:
  class Reader;
  using Buffer = std::shared_ptr<std::vector<std::byte>>;
  // A Round collects the workers' contributions to one part of a collective.
  struct Round {
    int kind;
    int root;
    Index bytes;
    std::vector<Buffer> parts{};  // Each worker has one. A sum keeps only its total, in the first.
    std::vector<bool> has_arrived{};
    Index missing = 0;
    bool is_for_root = false;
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
  void report_loss(Channel& channel) const;

  std::vector<SharedChannel> workers_;
  Storage& storage_;
  ServerHooks hooks_;
  std::vector<Buffer> buffers_;
  std::map<std::tuple<Index, bool, bool>, Round> rounds_;  // The key is the id and the hop.
  std::optional<int> lost_;
};

}  // namespace trainerd::inline comm
