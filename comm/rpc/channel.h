#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/error.h"
#include "base/index.h"
#include "comm/rpc/address.h"

namespace trainerd {

// Bytes that are sent from where they lie. With no `owner`, the sender keeps them there until the
// peer has answered or the channel is cut.
struct Payload {
  std::span<const std::byte> bytes{};
  std::shared_ptr<const void> owner{};
};

// Takes a channel's frames, on the network's thread. An Error that it throws ends the channel.
class Receiver {
 public:
  virtual ~Receiver() = default;

  // A frame begins. Returns where its payload goes.
  virtual std::span<std::byte> begin(std::string_view header, Index payload_bytes) = 0;
  // The payload is there. Returns whether to read on.
  virtual bool end() = 0;
  virtual void lose(const std::string& reason) = 0;
};

// Frames, in order, to and from a peer that has proved itself.
class Channel {
 public:
  virtual ~Channel() = default;

  // Any thread may call these, and they return at once.
  virtual void send(std::string header, Payload payload) = 0;
  // Nothing is read until there is a receiver, which holds back a peer that sends too much.
  virtual void read_into(std::shared_ptr<Receiver> receiver) = 0;
  // Once all that was sent has left.
  virtual void close() = 0;

  // On the network's thread. From here on it touches no payload and calls no receiver.
  virtual void cut() = 0;

  virtual Address own_end() const { return {}; }
  virtual Address far_end() const { return {}; }
};

using SharedChannel = std::shared_ptr<Channel>;

template <class Message>
Message parsed(std::string_view header) {
  Message message;
  if (message.ParseFromArray(header.data(), static_cast<int>(header.size()))) return message;
  throw Failure("it sent a header that cannot be read");
}

}  // namespace trainerd
