// VirtualNetwork is the simulator's clock and event queue, with a network that loses, delays and
// reorders messages. All its randomness comes from one seed.
#pragma once

#include <deque>
#include <functional>
#include <queue>
#include <random>
#include <set>

#include "comm/rpc/channel.h"

namespace trainerd::simulated {

class Random {
 public:
  explicit Random(std::uint64_t seed) : bits_(seed) {}
  // The standard's distributions differ between libraries, and a seed must replay anywhere.
  double between(double low, double high) { return low + (high - low) * 0x1p-64 * double(bits_()); }
  int below(Index count) { return static_cast<int>(bits_() % count); }
  bool chance(double probability) { return between(0, 1) < probability; }

 private:
  std::mt19937_64 bits_;
};

// An Endpoint is a process as the network sees it. It can be frozen, killed or cut off.
struct Endpoint {
  virtual ~Endpoint() = default;
  // This is called after each of the endpoint's events.
  virtual void react() = 0;

  int slot = 0;  // This is its address, which a restarted process keeps.
  bool is_dead = false;
  bool has_vanished = false;  // Its host was lost too, so no peer sees a connection close.
  bool is_frozen = false;
  std::deque<std::function<void()>> backlog;
  double sends_until = 0;
};

class VirtualNetwork {
 public:
  explicit VirtualNetwork(std::uint64_t seed) : random(seed) {}

  Random random;
  double now = 0;
  double loss = 0;
  double longest_delay = 0;            // One message in ten is delayed by up to this.
  std::set<std::pair<int, int>> cuts;  // Nothing passes from the first slot to the second.

  // Schedules `work`. It is held while the endpoint `at` is frozen, and dropped if that is dead.
  void after(double seconds, Endpoint* at, std::function<void()> work);
  // Runs the next event, or returns false if there is none.
  bool advance();
  void thaw(Endpoint& endpoint);

  bool reaches(const Endpoint& from, const Endpoint& to) const {
    return !cuts.contains({from.slot, to.slot});
  }
  // A sender takes 10 us for each message, and has a link of 1 Gbit/s.
  double delay(Endpoint& from, std::size_t bytes);
  // Like TCP, a channel delivers all frames in order or breaks. `on_accept` gets the far end.
  SharedChannel connect(Endpoint& from, Endpoint& to, std::function<void(SharedChannel)> on_accept);
  // `hang_up` breaks all of a dead process's connections, and `reset_one` a random connection.
  void hang_up(const Endpoint& dead);
  void reset_one();

 private:
  class End;
  struct Event {
    double time;
    Index order;
    Endpoint* at;
    mutable std::function<void()> work;
    bool operator<(const Event& other) const {
      return std::pair(time, order) > std::pair(other.time, other.order);
    }
  };

  std::priority_queue<Event> events_;
  Index order_ = 0;
  std::vector<std::weak_ptr<End>> ends_;
};

}  // namespace trainerd::simulated
