#pragma once

#include <deque>
#include <functional>
#include <queue>
#include <random>
#include <set>

#include "comm/rpc/channel.h"

namespace trainerd::simulated {

class Chance {
 public:
  explicit Chance(std::uint64_t seed) : bits_(seed) {}
  // The standard's distributions differ between libraries, and a seed must replay anywhere.
  double between(double low, double high) { return low + (high - low) * 0x1p-64 * double(bits_()); }
  int below(Index count) { return static_cast<int>(bits_() % count); }
  bool comes(double probability) { return between(0, 1) < probability; }

 private:
  std::mt19937_64 bits_;
};

// Whatever can be frozen, killed or cut off.
struct Endpoint {
  virtual ~Endpoint() = default;
  // After each thing that has happened to it.
  virtual void react() = 0;

  int place = 0;  // In the network. A process that is started again has the same.
  bool is_dead = false;
  bool has_vanished = false;  // With its machine, so nobody hears that it has gone.
  bool is_frozen = false;
  std::deque<std::function<void()>> backlog;
  double sends_until = 0;
};

// Time, and a network that loses, delays and reorders.
class Wires {
 public:
  explicit Wires(std::uint64_t seed) : chance(seed) {}

  Chance chance;
  double now = 0;
  double loss = 0;
  double longest_delay = 0;            // Of one message in ten.
  std::set<std::pair<int, int>> cuts;  // Places, from and to.

  // With an endpoint, it waits while that is frozen and is dropped if that is dead.
  void after(double seconds, Endpoint* at, std::function<void()> work);
  // False if nothing is left to happen.
  bool advance();
  void thaw(Endpoint& endpoint);

  bool reaches(const Endpoint& from, const Endpoint& to) const {
    return !cuts.contains({from.place, to.place});
  }
  // A sender takes 10 us a message, and has 1 Gbit/s.
  double delay(Endpoint& from, std::size_t bytes);
  // As TCP: in order and whole, or else broken. `on_call` gets the far end.
  SharedChannel connect(Endpoint& from, Endpoint& to, std::function<void(SharedChannel)> on_call);
  // Breaks the connections of a process that has died, or one of anyone's.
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
