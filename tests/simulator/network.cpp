#include "tests/simulator/network.h"

#include <algorithm>
#include <list>

namespace trainerd::simulated {

class VirtualNetwork::End final : public Channel, public std::enable_shared_from_this<End> {
 public:
  End(VirtualNetwork& network, Endpoint& own, Endpoint& far)
      : network_(network), own_(own), far_(far) {}

  void send(std::string header, Payload payload) override {
    if (!is_cut_) put({std::move(header), {payload.bytes.begin(), payload.bytes.end()}});
  }
  void read_into(std::shared_ptr<Receiver> receiver) override {
    receiver_ = std::move(receiver);
    if (!arrived_.empty())
      network_.after(0, &own_, [self = shared_from_this()] { self->deliver(); });
  }
  void close() override { abort(); }
  void abort() override {
    receiver_ = nullptr;
    if (!std::exchange(is_cut_, true) && !own_.has_vanished) put({.is_last = true});
  }

  // This acts like a firewall's reset, or a connection attempt that times out.
  void fail() {
    network_.after(0, &own_, [self = shared_from_this()] { self->arrive({.is_last = true}); });
  }
  bool belongs_to(const Endpoint& endpoint) const { return &own_ == &endpoint; }

  std::weak_ptr<End> other;

 private:
  struct Frame {
    std::string header{};
    std::vector<std::byte> payload{};
    bool is_last = false;
    double due = 0;
  };

  void put(Frame frame) {
    frame.due = network_.now + network_.delay(own_, frame.header.size() + frame.payload.size());
    travelling_.push_back(std::move(frame));
    if (travelling_.size() == 1) carry();
  }

  void carry(double min_seconds = 0, int attempts = 0) {
    constexpr int kMaxAttempts = 120;
    const double seconds = std::max(travelling_.front().due - network_.now, min_seconds);
    network_.after(seconds, nullptr, [self = shared_from_this(), attempts] {
      const std::shared_ptr<End> far_end = self->other.lock();
      if (!self->network_.reaches(self->own_, self->far_) || self->far_.has_vanished) {
        return attempts < kMaxAttempts ? self->carry(0.5, attempts + 1) : self->fail();
      }
      if (far_end) {
        self->network_.after(
            0, &self->far_,
            [far_end, frame = std::move(self->travelling_.front())] { far_end->arrive(frame); });
      }
      self->travelling_.pop_front();
      if (!self->travelling_.empty()) self->carry();
    });
  }

  void arrive(Frame frame) {
    arrived_.push_back(std::move(frame));
    deliver();
  }

  void deliver() {
    while (receiver_ && !arrived_.empty()) {
      const std::shared_ptr<Receiver> receiver = receiver_;
      const Frame frame = std::move(arrived_.front());
      arrived_.pop_front();
      try {
        if (frame.is_last) throw Failure("the peer closed the connection");
        const std::span<std::byte> buffer =
            receiver->on_header(frame.header, std::ssize(frame.payload));
        if (buffer.size() != frame.payload.size())
          throw Failure("the peer sent a payload of the wrong length");
        std::ranges::copy(frame.payload, buffer.begin());
        if (!receiver->on_payload()) receiver_ = nullptr;
      } catch (const Error& error) {
        abort();
        receiver->on_closed(error.what());
      }
    }
  }

  VirtualNetwork& network_;
  Endpoint& own_;
  Endpoint& far_;
  bool is_cut_ = false;
  std::shared_ptr<Receiver> receiver_;
  std::list<Frame> travelling_;
  std::list<Frame> arrived_;
};

void VirtualNetwork::after(double seconds, Endpoint* at, std::function<void()> work) {
  events_.push({now + seconds, order_++, at, std::move(work)});
}

bool VirtualNetwork::advance() {
  if (events_.empty()) return false;
  now = events_.top().time;
  Endpoint* at = events_.top().at;
  std::function<void()> work = std::move(events_.top().work);
  events_.pop();
  if (at != nullptr && at->is_dead) return true;
  if (at != nullptr && at->is_frozen) {
    at->backlog.push_back(std::move(work));
    return true;
  }
  work();
  if (at != nullptr && !at->is_dead) at->react();
  return true;
}

void VirtualNetwork::thaw(Endpoint& endpoint) {
  endpoint.is_frozen = false;
  for (const auto& work : std::exchange(endpoint.backlog, {})) {
    if (!endpoint.is_dead) work();
    if (!endpoint.is_dead) endpoint.react();
  }
}

double VirtualNetwork::delay(Endpoint& from, std::size_t bytes) {
  from.sends_until = std::max(from.sends_until, now) + 10e-6 + 8e-9 * static_cast<double>(bytes);
  const double late =
      longest_delay > 0 && random.chance(0.1) ? random.between(0, longest_delay) : 0;
  return from.sends_until - now + random.between(100e-6, 300e-6) + late;
}

SharedChannel VirtualNetwork::connect(Endpoint& from, Endpoint& to,
                                      std::function<void(SharedChannel)> on_accept) {
  const auto near = std::make_shared<End>(*this, from, to);
  const auto far = std::make_shared<End>(*this, to, from);
  near->other = far;
  far->other = near;
  if (ends_.size() == ends_.capacity()) {
    std::erase_if(ends_, [](const std::weak_ptr<End>& end) { return end.expired(); });
    ends_.reserve(2 * ends_.size());
  }
  ends_.insert(ends_.end(), {near, far});
  after(delay(from, 2000), nullptr, [=, this, &from, &to, on_accept = std::move(on_accept)] {
    const bool is_open = reaches(from, to) && reaches(to, from) && !to.has_vanished;
    if (is_open && !to.is_dead) return after(0, &to, [=] { on_accept(far); });
    after(is_open ? 0 : 3, nullptr, [=] { near->fail(); });
  });
  return near;
}

void VirtualNetwork::hang_up(const Endpoint& dead) {
  for (const std::weak_ptr<End>& weak : ends_) {
    if (const std::shared_ptr<End> end = weak.lock(); end && end->belongs_to(dead)) end->abort();
  }
}

void VirtualNetwork::reset_one() {
  if (ends_.empty()) return;
  if (const std::shared_ptr<End> end = ends_[random.below(std::ssize(ends_))].lock()) end->fail();
}

}  // namespace trainerd::simulated
