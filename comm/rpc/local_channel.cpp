#include <array>
#include <deque>

#include "comm/rpc/network.h"

namespace trainerd {
namespace {

// All of it belongs to the network's thread.
struct Pipe {
  struct End {
    std::deque<std::pair<std::string, Payload>> incoming;
    std::shared_ptr<Receiver> receiver;
  };
  std::array<End, 2> ends;
  bool is_cut = false;

  void deliver(int side) {
    End& end = ends[side];
    while (end.receiver && !end.incoming.empty()) {
      const std::shared_ptr<Receiver> receiver = end.receiver;
      const auto frame = std::move(end.incoming.front());
      end.incoming.pop_front();
      try {
        const std::span<const std::byte> bytes = frame.second.bytes;
        const std::span<std::byte> place = receiver->begin(frame.first, std::ssize(bytes));
        if (place.size() != bytes.size()) throw Failure("it sent a wrong length");
        std::copy(bytes.begin(), bytes.end(), place.begin());
        if (!receiver->end()) end.receiver = nullptr;
      } catch (const Error& error) {
        cut(side);
        receiver->lose(error.what());
      }
    }
  }

  void cut(int side) {
    is_cut = true;
    const std::shared_ptr<Receiver> other = ends[1 - side].receiver;
    ends = {};
    if (other) other->lose("it closed the connection");
  }
};

class LocalChannel final : public Channel {
 public:
  LocalChannel(Network& network, std::shared_ptr<Pipe> pipe, int side)
      : network_(network), pipe_(std::move(pipe)), side_(side) {}

  void send(std::string header, Payload payload) override {
    network_.post([pipe = pipe_, side = 1 - side_, header, payload] {
      if (pipe->is_cut) return;
      pipe->ends[side].incoming.emplace_back(header, payload);
      pipe->deliver(side);
    });
  }
  void read_into(std::shared_ptr<Receiver> receiver) override {
    network_.post([pipe = pipe_, side = side_, receiver] {
      if (pipe->is_cut) return;
      pipe->ends[side].receiver = receiver;
      pipe->deliver(side);
    });
  }
  void close() override {
    network_.post([pipe = pipe_, side = side_] { pipe->cut(side); });
  }
  void cut() override { pipe_->cut(side_); }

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

}  // namespace trainerd
