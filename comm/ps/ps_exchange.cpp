#include <deque>
#include <unordered_map>

#include "comm/ps/meeting.h"
#include "comm/ps/messages.h"
#include "comm/ps/parts.h"

namespace trainerd {
namespace {

// Unanswered parts for each server. It fills a link with some milliseconds of delay, and bounds
// what a server holds.
constexpr Index kWindow = 16;
constexpr double kFarewellSeconds = 10;

// Parts leave in order as their server's window allows. Collectives and the store's calls have
// windows of their own, since a collective may wait long for a slow worker.
class PsExchange final : public Exchange, public Store {
 public:
  PsExchange(std::unique_ptr<Party> party, Seat seat, std::function<void()> request_stop)
      : seat_(std::move(seat)),
        request_stop_(std::move(request_stop)),
        lanes_(2 * party->servers.size()),
        servers_(party->servers),
        party_(std::move(party)) {
    for (Index server = 0; server < server_count(); ++server) {
      servers_[server].channel->read_into(std::make_shared<Port>(*this, server));
    }
  }
  PsExchange(const PsExchange&) = delete;
  PsExchange& operator=(const PsExchange&) = delete;
  ~PsExchange() override { leave({ExitStatus::done}); }

  int rank() const override { return seat_.index; }
  int size() const override { return seat_.workers; }
  void set_timeout(Seconds timeout) override { timeout_ = timeout; }
  Store* store() override { return this; }
  std::vector<Member> ps_members() const override { return party_->ps_members; }

  Ticket start(const Collective& collective) override {
    std::vector<PartRequest> parts = parts_of(collective, rank(), size());
    const std::lock_guard lock(mutex_);
    const Ticket ticket = finished_ + std::ssize(unanswered_) + 1;
    unanswered_.push_back(std::ssize(parts));
    for (PartRequest& part : parts) {
      const Index number = collective_parts_++;
      enqueue(std::move(part), 2 * number, number % server_count(), ticket);
    }
    retire_tickets();
    return ticket;
  }

  void wait(Ticket ticket) override {
    await([&] { return finished_ >= ticket; });
  }

  void call(std::span<const Call> calls, const std::string& recipe) override {
    std::unique_lock lock(mutex_);
    for (const Call& call : calls) {
      PartRequest part{{}, {call.outgoing}, call.incoming};
      part.request.set_kind(call.kind == Call::Kind::put   ? wire::Request::PUT
                            : call.kind == Call::Kind::get ? wire::Request::GET
                                                           : wire::Request::UPDATE);
      part.request.set_part(call.part);
      part.request.set_row(call.row);
      part.request.set_recipe(recipe);
      ++open_calls_;
      enqueue(std::move(part), 2 * store_parts_++ + 1, server_count() + call.part % server_count(),
              0);
    }
    lock.unlock();
    await([&] { return open_calls_ == 0; });
  }

  void abort() noexcept override {
    fail({ExitStatus::failed, "the exchange was aborted", rank()});
    party_->network.run([&] {
      for (const Server::Client& server : servers_) server.channel->cut();
    });
  }

  void leave(const Ending& ending) override {
    if (std::exchange(has_left_, true)) return;
    std::unique_lock lock(mutex_);
    const bool is_sound = open_.empty() && !failure_;
    lock.unlock();
    if (is_sound) {
      wire::Request request;
      *request.mutable_ending() = message_of(ending);
      request.mutable_ending()->set_worker(rank());
      for (const Server::Client& server : servers_) {
        server.channel->send(request.SerializeAsString(), {});
        server.channel->close();
      }
    } else {
      abort();
    }
    // The others may still need this worker's shard, if only to learn why the job ends.
    if (party_->server) party_->server->await_end(kFarewellSeconds);
  }

 private:
  struct Open {
    PartRequest part;
    Index lane;
    Ticket ticket;  // 0 for the store.
  };
  struct Lane {
    std::deque<Index> waiting;
    Index in_flight = 0;
  };

  class Port final : public Receiver {
   public:
    Port(PsExchange& owner, Index server) : owner_(owner), server_(server) {}

    std::span<std::byte> begin(std::string_view header, Index /*payload_bytes*/) override {
      reply_ = parsed<wire::Reply>(header);
      if (reply_.wants_stop()) owner_.request_stop_();
      return reply_.has_ending() ? std::span<std::byte>() : owner_.place_of(reply_.id(), server_);
    }
    bool end() override {
      reply_.has_ending() ? owner_.fail(ending_in(reply_.ending())) : owner_.finish(reply_.id());
      return !reply_.has_ending();
    }
    void lose(const std::string& reason) override {
      const std::string& name = owner_.servers_[server_].name;
      owner_.fail({ExitStatus::failed, fmt::format("lost {}: {}", name, reason),
                   name.starts_with("worker 0 ") ? 0 : -1});
    }

   private:
    PsExchange& owner_;
    Index server_;
    wire::Reply reply_;
  };

  Index server_count() const { return std::ssize(lanes_) / 2; }

  // These three run under the lock.
  void enqueue(PartRequest part, Index id, Index lane, Ticket ticket) {
    part.request.set_id(id);
    open_.emplace(id, Open{std::move(part), lane, ticket});
    lanes_[lane].waiting.push_back(id);
    send_due(lane);
  }

  void send_due(Index number) {
    Lane& lane = lanes_[number];
    for (; lane.in_flight < kWindow && !lane.waiting.empty() && !failure_; ++lane.in_flight) {
      const PartRequest& part = open_.at(lane.waiting.front()).part;
      servers_[number % server_count()].channel->send(part.request.SerializeAsString(),
                                                      part.outgoing);
      lane.waiting.pop_front();
    }
  }

  void retire_tickets() {
    for (; !unanswered_.empty() && unanswered_.front() == 0; ++finished_) unanswered_.pop_front();
  }

  std::span<std::byte> place_of(Index id, Index server) {
    const std::lock_guard lock(mutex_);
    const auto found = open_.find(id);
    if (found == open_.end() || found->second.lane % server_count() != server) {
      throw Failure("it answered what nobody asked");
    }
    return found->second.part.incoming;
  }

  void finish(Index id) {
    const std::lock_guard lock(mutex_);
    const Open open = std::move(open_.extract(id).mapped());
    if (open.part.unpack) open.part.unpack();
    const Index left =
        open.ticket == 0 ? --open_calls_ : --unanswered_[open.ticket - finished_ - 1];
    ++answers_;
    --lanes_[open.lane].in_flight;
    send_due(open.lane);
    retire_tickets();
    if (left == 0) changed_.notify_all();
  }

  void fail(const Ending& ending) {
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = ending;
    changed_.notify_all();
  }

  // The timeout counts from the last answer: a long queue is not a silent peer.
  void await(const std::function<bool()>& is_done) {
    std::unique_lock lock(mutex_);
    for (Index seen = -1; !is_done() && !failure_ && answers_ != seen;) {
      seen = answers_;
      changed_.wait_for(lock, timeout_, [&] { return is_done() || failure_; });
    }
    if (is_done()) return;
    const Ending ending = failure_.value_or(Ending{
        ExitStatus::failed,
        fmt::format("the others have not answered for {} s. One may be dead or frozen. If it is "
                    "only slow, raise --exchange_timeout_secs",
                    timeout_.count()),
        rank()});
    failure_ = ending;
    lock.unlock();
    abort();
    if (ending.worker == rank()) throw Failure("{}", ending.reason);
    throw PeerFailure(ending);
  }

  Seat seat_;
  std::function<void()> request_stop_;
  Seconds timeout_ = std::chrono::minutes(30);
  bool has_left_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Lane> lanes_;
  std::unordered_map<Index, Open> open_;
  std::deque<Index> unanswered_;  // For each ticket after `finished_`.
  Ticket finished_ = 0;
  Index open_calls_ = 0;
  Index collective_parts_ = 0;  // They have the even ids, which are the same on all workers.
  Index store_parts_ = 0;
  Index answers_ = 0;
  std::optional<Ending> failure_;
  const std::vector<Server::Client>& servers_;
  std::unique_ptr<Party> party_;  // Last, since its thread uses the rest.
};

}  // namespace

std::unique_ptr<Exchange> make_ps_exchange(std::unique_ptr<Party> party, const Seat& seat,
                                           std::function<void()> request_stop) {
  return std::make_unique<PsExchange>(std::move(party), seat, std::move(request_stop));
}

}  // namespace trainerd
