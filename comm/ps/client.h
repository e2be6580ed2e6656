// A PsClient sends one worker's requests to the parameter servers of one generation. Parts are sent
// in order, as each server's window allows. Collectives and ParameterStore calls have separate
// windows, because a collective may wait long for a slow worker. The client has no socket or clock,
// and runs on its channels' thread.
#pragma once

#include <deque>
#include <optional>
#include <unordered_map>

#include "comm/parameter_store.h"
#include "comm/ps/parts.h"

namespace trainerd::inline comm {

class PsClient {
 public:
  struct Hooks {
    std::function<void()> on_answer;
    std::function<void()> on_change;  // A collective or a batch of calls has finished or failed.
    std::function<void()> request_stop;
  };
  // A Fault names the process that most likely broke the exchange.
  struct Fault {
    bool is_server;
    int index;
  };

  PsClient(Locality locality, std::vector<SharedChannel> servers, Hooks hooks);
  PsClient(const PsClient&) = delete;
  PsClient& operator=(const PsClient&) = delete;
  ~PsClient() { abort_channels(); }

  // Tickets count from 1.
  void start(const Collective& collective);
  void start(std::span<const ParameterStore::Call> calls, const std::string& recipe);
  // After this call the client touches no buffer.
  void abort() { fail({false, locality_.rank}); }

  Exchange::Ticket finished() const { return finished_; }
  Index answered_calls() const { return answered_calls_; }
  const std::optional<Fault>& fault() const { return fault_; }

 private:
  class Reader;
  struct PendingPart {
    Hops hops;  // These remain to be sent. A part keeps its slot in the window until its last hop.
    Index lane;
    Exchange::Ticket ticket;  // It is 0 for a ParameterStore call.
  };
  struct Lane {  // Each server has one for collectives and one for store calls.
    std::deque<Index> waiting;
    Index in_flight = 0;
  };

  Index server_count() const { return std::ssize(servers_); }
  Index server_of(const PendingPart& pending) const;
  void send(Index id);
  void enqueue(Hops hops, Index id, Index lane, Exchange::Ticket ticket);
  void fill_window(Index number);
  void retire_tickets();
  std::span<std::byte> buffer_for(Index id, Index server);
  void finish(Index id);
  void fail(Fault fault);
  void abort_channels();

  Locality locality_;
  std::vector<SharedChannel> servers_;
  Hooks hooks_;
  std::vector<Lane> lanes_;
  std::unordered_map<Index, PendingPart> pending_;
  std::deque<Index> parts_left_;  // There is one count for each ticket after `finished_`.
  Exchange::Ticket finished_ = 0;
  Index answered_calls_ = 0;
  Index collective_parts_ = 0;  // These have the even ids, which are the same on all workers.
  Index store_parts_ = 0;
  std::optional<Fault> fault_;
};

}  // namespace trainerd::inline comm
