// A Channel is an ordered, authenticated connection to one peer. It carries frames, each of which
// has a Protobuf header and a payload of raw bytes.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/error.h"
#include "base/index.h"
#include "comm/rpc/address.h"

namespace trainerd::inline comm {

// A Payload is sent without a copy. If it has no `owner`, the sender must keep the bytes alive
// until the peer has answered or the channel is aborted.
struct Payload {
  std::span<const std::byte> bytes{};
  std::shared_ptr<const void> owner{};
};

// A Receiver gets a channel's frames on the network thread. Throwing an Error closes the channel.
class Receiver {
 public:
  virtual ~Receiver() = default;

  // Returns the buffer that the frame's payload should be read into.
  virtual std::span<std::byte> on_header(std::string_view header, Index payload_bytes) = 0;
  // The payload has arrived. Returns whether to read the next frame.
  virtual bool on_payload() = 0;
  virtual void on_closed(const std::string& reason) = 0;
};

class Channel {
 public:
  virtual ~Channel() = default;

  // Any thread may call these, and they return at once.
  virtual void send(std::string header, Payload payload) = 0;
  // Nothing is read until there is a receiver, which holds back a peer that sends too much.
  virtual void read_into(std::shared_ptr<Receiver> receiver) = 0;
  // Closes the channel after all queued frames have been sent.
  virtual void close() = 0;

  // Only the network thread may call this. Afterwards no payload or receiver is touched.
  virtual void abort() = 0;

  virtual Address far_end() const { return {}; }
};

using SharedChannel = std::shared_ptr<Channel>;

template <class Message>
Message parsed(std::string_view header) {
  Message message;
  if (message.ParseFromArray(header.data(), static_cast<int>(header.size()))) return message;
  throw Failure("the peer sent a header that cannot be parsed");
}

}  // namespace trainerd::inline comm
