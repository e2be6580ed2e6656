// A Network is the one background thread that does all of a process's socket I/O, with Asio. It
// must outlive its channels and listeners.
#pragma once

#include <functional>

#include "comm/rpc/channel.h"
#include "comm/rpc/tls.h"

namespace trainerd::inline comm {

// A Listener authenticates incoming connections, and drops those that fail or take too long.
class Listener {
 public:
  virtual ~Listener() = default;

  // Returns null if no peer connects in time.
  virtual SharedChannel accept(double seconds) = 0;
};

// A DialResult holds a channel, or the reason why the connection failed.
struct DialResult {
  SharedChannel channel{};
  std::string error{};
  bool is_wrong_key = false;  // A peer answered, but did not accept the key.
  bool is_refused = false;    // Nothing listens at the address.
};

class Network {
 public:
  // Headers are always encrypted. Large payloads are encrypted only with `encrypts_payloads`.
  // No connection is given up for less than `patience_seconds` of silence.
  explicit Network(bool encrypts_payloads = true, double patience_seconds = 0);
  // Waits briefly for closed channels to send their last frames.
  ~Network();

  void post(std::function<void()> work);
  void after(double seconds, std::function<void()> work);
  // Runs `work` on the network thread and waits for it. Call this only from another thread.
  void run(const std::function<void()>& work);

  // Does the client's TLS handshake on a connected socket. Throws WrongKey or Failure.
  SharedChannel secure(Descriptor socket, const std::string& key, double seconds);
  // Connects and does the handshake in the background. `then` runs on the network thread.
  void dial(const Address& address, const std::string& key, double seconds,
            std::function<void(const DialResult&)> then);
  // If `on_accept` is given, it gets the channels on the network thread, and `accept` gets none.
  std::shared_ptr<Listener> listen(Descriptor socket, Keys keys,
                                   std::function<void(SharedChannel)> on_accept = {});

  struct Loop;

 private:
  std::unique_ptr<Loop> loop_;
};

// Opens a plain TCP connection. Throws Failure with only the reason, such as "Connection refused".
Descriptor connect_to(const Address& address, double seconds);
// Returns two connected channels within this process, which copy frames without a socket.
std::pair<SharedChannel, SharedChannel> local_channel(Network& network);

}  // namespace trainerd::inline comm
