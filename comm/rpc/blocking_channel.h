// A BlockingChannel lets an ordinary thread send Protobuf messages and wait for the answers.
#pragma once

#include <future>
#include <optional>
#include <variant>

#include "comm/rpc/network.h"
#include "comm/rpc/token.h"

namespace trainerd::inline comm {

class BlockingChannel {
 public:
  // The network shares `channel`, so this pointer's deleter only closes it.
  explicit BlockingChannel(const SharedChannel& channel)
      : channel_(channel.get(), [channel](Channel* /*same*/) { channel->close(); }) {}

  template <class Message>
  void send(const Message& message) {
    channel_->send(message.SerializeAsString(), {});
  }
  // Returns nullopt at the timeout. Throws Failure once the peer is gone.
  template <class Message>
  std::optional<Message> receive(double seconds) {
    const std::optional<std::string> header = next_header(seconds);
    return header ? std::optional(parsed<Message>(*header)) : std::nullopt;
  }

  const Channel& channel() const { return *channel_; }

 private:
  std::optional<std::string> next_header(double seconds);

  SharedChannel channel_;
  std::shared_future<std::variant<std::string, Failure>> awaited_;
};

// A Callee says where a server is, and which tokens to authenticate with.
struct Callee {
  std::vector<Address> addresses;
  Keyring keyring;
  std::string purpose;
};

// Tries each address once with each token. Throws Failure, which says how each address failed.
BlockingChannel dial(Network& network, const Callee& callee, double seconds);
// Returns a function that derives the keys for all of the keyring's current tokens.
Keys keys_for(const Keyring& keyring, const std::vector<std::string>& purposes);

}  // namespace trainerd::inline comm
