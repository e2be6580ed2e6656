#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>

#include "comm/exchange.h"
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

// One shard of the parameter server. It combines the parts that all workers send under one id, and
// sends each the result, so a synchronous job leaves no state here. It has no socket or clock, and
// lives on its channels' thread.
class Server {
 public:
  struct Client {
    std::string name;
    SharedChannel channel;
  };

  Server(std::vector<Client> workers, ServerHooks hooks);
  ~Server();

  // From any thread. Nothing while the job goes on.
  std::optional<Ending> await_end(double seconds);
  Index received_bytes() const { return received_bytes_; }
  // Call it before the end of the server's life.
  void cut();

 private:
  class Port;
  using Buffer = std::shared_ptr<std::vector<std::byte>>;
  struct Round {
    int kind;
    int root;
    Index bytes;
    std::vector<Buffer> parts;  // By worker. A sum keeps only its total, in the first.
    std::vector<bool> has_come;
    Index count = 0;
  };

  Buffer buffer_of(Index bytes);
  void take(int worker, const wire::Request& request, Buffer payload);
  void contribute(int worker, const wire::Request& request, Buffer payload);
  void answer(Index id, const Round& round);
  void serve_store(int worker, const wire::Request& request, const Buffer& payload);
  void reply(int worker, Index id, const Buffer& payload);
  void end_if_stuck();
  void end(const Ending& ending, bool tells_workers);

  std::vector<Client> workers_;
  ServerHooks hooks_;
  std::vector<Buffer> buffers_;
  std::map<Index, Round> rounds_;
  std::map<Index, std::vector<std::vector<std::byte>>> parts_;
  std::map<int, Ending> left_;
  std::atomic<Index> received_bytes_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Ending> ending_;
};

}  // namespace trainerd
