#include <array>
#include <deque>

#include "comm/rpc/network.h"

namespace trainerd::inline comm {
namespace {

// Only the network thread touches a Pipe.
struct Pipe {
  struct End {
    std::deque<std::pair<std::string, Payload>> incoming;
    std::shared_ptr<Receiver> receiver;
  };
  std::array<End, 2> ends;
  bool is_aborted = false;

  void deliver(int side) {
    End& end = ends[side];
    while (end.receiver && !end.incoming.empty()) {
      const std::shared_ptr<Receiver> receiver = end.receiver;
      const auto frame = std::move(end.incoming.front());
      end.incoming.pop_front();
      try {
        const std::span<const std::byte> bytes = frame.second.bytes;
        const std::span<std::byte> buffer = receiver->on_header(frame.first, std::ssize(bytes));
        if (buffer.size() != bytes.size())
          throw Failure("the peer sent a payload of the wrong length");
        std::copy(bytes.begin(), bytes.end(), buffer.begin());
        if (!receiver->on_payload()) end.receiver = nullptr;
      } catch (const Error& error) {
        abort(side);
        receiver->on_closed(error.what());
      }
    }
  }

  void abort(int side) {
    is_aborted = true;
    const std::shared_ptr<Receiver> other = ends[1 - side].receiver;
    ends = {};
    if (other) other->on_closed("the peer closed the connection");
  }
};

class LocalChannel final : public Channel {
 public:
  LocalChannel(Network& network, std::shared_ptr<Pipe> pipe, int side)
      : network_(network), pipe_(std::move(pipe)), side_(side) {}

  void send(std::string header, Payload payload) override {
    network_.post([pipe = pipe_, side = 1 - side_, header, payload] {
      if (pipe->is_aborted) return;
      pipe->ends[side].incoming.emplace_back(header, payload);
      pipe->deliver(side);
    });
  }
  void read_into(std::shared_ptr<Receiver> receiver) override {
    network_.post([pipe = pipe_, side = side_, receiver] {
      if (pipe->is_aborted) return;
      pipe->ends[side].receiver = receiver;
      pipe->deliver(side);
    });
  }
  void close() override {
    network_.post([pipe = pipe_, side = side_] { pipe->abort(side); });
  }
  void abort() override { pipe_->abort(side_); }

 private:
  Network& network_;
  std::shared_ptr<Pipe> pipe_;
  int side_;
};

}  // namespace

std::pair<SharedChannel, SharedChannel> local_channel(Network& network) {
  const auto pipe = std::make_shared<Pipe>();
  return {std::make_shared<LocalChannel>(network, pipe, 0),
          std::make_shared<LocalChannel>(network, pipe, 1)};
}

}  // namespace trainerd::inline comm
