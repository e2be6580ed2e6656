#pragma once

#include <optional>

#include "comm/rpc/network.h"
#include "comm/rpc/token.h"

namespace trainerd {

// A channel for a thread that waits for its messages, which are headers with no payload.
class Line {
 public:
  explicit Line(SharedChannel channel) : channel_(std::move(channel)) {}
  Line(Line&&) = default;
  Line& operator=(Line&& other) noexcept;
  ~Line();

  template <class Message>
  void send(const Message& message) {
    channel_->send(message.SerializeAsString(), {});
  }
  // Nothing if none comes in time. Throws Failure once the peer is gone.
  template <class Message>
  std::optional<Message> receive(double seconds) {
    const std::optional<std::string> header = next_header(seconds);
    return header ? std::optional(parsed<Message>(*header)) : std::nullopt;
  }

  const Channel& channel() const { return *channel_; }
  // Only when no `receive` has run out of time since the last message.
  SharedChannel release() && { return std::move(channel_); }

 private:
  class Letter;

  std::optional<std::string> next_header(double seconds);

  SharedChannel channel_;
  std::shared_ptr<Letter> awaited_;
};

// Whom to call, and how to be known.
struct Callee {
  std::vector<Address> addresses;
  Keyring keyring;
  std::string purpose;
};

class Refused : public Failure {
 public:
  using Failure::Failure;
};

// Tries each address once, with each token. Throws Refused if a peer answered but knew none of the
// tokens, and else Failure.
Line dial(Network& network, const Callee& callee, double seconds);
Keys keys_for(Keyring keyring, std::vector<std::string> purposes);

}  // namespace trainerd
