#pragma once

#include <deque>
#include <optional>
#include <unordered_map>

#include "comm/ps/parts.h"
#include "comm/store.h"

namespace trainerd {

// One worker's requests to the servers of one generation. Parts leave in order as their server's
// window allows. Collectives and the store's calls have windows of their own, since a collective
// may wait long for a slow worker. It has no socket or clock, and lives on its channels' thread.
class Client {
 public:
  struct Hooks {
    std::function<void()> on_answer;
    std::function<void()> on_change;  // Something has finished, or all has failed.
    std::function<void()> request_stop;
  };
  // Who is most likely to blame.
  struct Fault {
    bool is_server;
    int index;
  };

  Client(Locality locality, std::vector<SharedChannel> servers, Hooks hooks);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() { cut(); }

  // Tickets count from 1.
  void start(const Collective& collective);
  void start(std::span<const Store::Call> calls, const std::string& recipe);
  // From here on it touches no buffer.
  void abort() { fail({false, locality_.rank}); }

  Exchange::Ticket finished() const { return finished_; }
  Index answered_calls() const { return answered_calls_; }
  const std::optional<Fault>& fault() const { return fault_; }

 private:
  class Port;
  struct Open {
    Legs legs;  // Those that are left. A part holds its place in the window through all of them.
    Index lane;
    Exchange::Ticket ticket;  // 0 for the store.
  };
  struct Lane {
    std::deque<Index> waiting;
    Index in_flight = 0;
  };

  Index server_count() const { return std::ssize(servers_); }
  Index server_of(const Open& open) const;
  void send(Index id);
  void enqueue(Legs legs, Index id, Index lane, Exchange::Ticket ticket);
  void send_due(Index number);
  void retire_tickets();
  std::span<std::byte> place_of(Index id, Index server);
  void finish(Index id);
  void fail(Fault fault);
  void cut();

  Locality locality_;
  std::vector<SharedChannel> servers_;
  Hooks hooks_;
  std::vector<Lane> lanes_;
  std::unordered_map<Index, Open> open_;
  std::deque<Index> unanswered_;  // For each ticket after `finished_`.
  Exchange::Ticket finished_ = 0;
  Index answered_calls_ = 0;
  Index collective_parts_ = 0;  // They have the even ids, which are the same on all workers.
  Index store_parts_ = 0;
  std::optional<Fault> fault_;
};

}  // namespace trainerd
