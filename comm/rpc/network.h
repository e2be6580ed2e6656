#pragma once

#include <functional>

#include "comm/rpc/channel.h"
#include "comm/rpc/tls.h"

namespace trainerd {

// Shakes hands with all who call, and drops those that fail or dawdle.
class Listener {
 public:
  virtual ~Listener() = default;

  // Null if nobody comes in time.
  virtual SharedChannel accept(double seconds) = 0;
};

// A channel, or why there is none.
struct Dialed {
  SharedChannel channel{};
  std::string fault{};
  bool is_wrong_key = false;
};

// The one thread that moves a process's frames. It must outlast its channels and listeners.
class Network {
 public:
  // Without `encrypts_payloads`, large payloads travel plainly between their sealed headers.
  explicit Network(bool encrypts_payloads = true);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  ~Network();

  // Gives the channels that were closed a moment to finish. So does the destructor.
  void drain();

  void post(std::function<void()> work);
  void after(double seconds, std::function<void()> work);
  // From another thread. Returns when it is done.
  void run(const std::function<void()>& work);

  // As the client on a connected socket. Throws WrongKey or Failure.
  SharedChannel secure(Descriptor socket, const std::string& key, double seconds);
  // The same from an address, with no waiting. `then` runs on the network's thread.
  void dial(const Address& address, const std::string& key,
            std::function<void(const Dialed&)> then);
  // With `on_call`, that gets the callers, on the network's thread.
  std::unique_ptr<Listener> listen(Descriptor socket, Keys keys,
                                   std::function<void(SharedChannel)> on_call = {});

  struct Loop;

 private:
  std::unique_ptr<Loop> loop_;
};

// Two ends within this process.
std::pair<SharedChannel, SharedChannel> local_channel(Network& network);

}  // namespace trainerd
