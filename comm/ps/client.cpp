#include "comm/ps/client.h"

namespace trainerd {
namespace {

// Unanswered parts for each server. It fills a link with some milliseconds of delay, and bounds
// what a server holds.
constexpr Index kWindow = 16;

}  // namespace

class Client::Port final : public Receiver {
 public:
  Port(Client& owner, int server) : owner_(owner), server_(server) {}

  std::span<std::byte> begin(std::string_view header, Index /*payload_bytes*/) override {
    reply_ = parsed<wire::Reply>(header);
    if (reply_.wants_stop()) owner_.hooks_.request_stop();
    return reply_.has_ending() ? std::span<std::byte>() : owner_.place_of(reply_.id(), server_);
  }
  bool end() override {
    reply_.has_ending()
        ? owner_.fail({false, std::clamp(reply_.ending().worker(), 0, owner_.locality_.size - 1)})
        : owner_.finish(reply_.id());
    return !reply_.has_ending();
  }
  void lose(const std::string& /*reason*/) override { owner_.fail({true, server_}); }

 private:
  Client& owner_;
  int server_;
  wire::Reply reply_;
};

Client::Client(Locality locality, std::vector<SharedChannel> servers, Hooks hooks)
    : locality_(std::move(locality)),
      servers_(std::move(servers)),
      hooks_(std::move(hooks)),
      lanes_(2 * servers_.size()) {
  for (int server = 0; server < server_count(); ++server) {
    servers_[server]->read_into(std::make_shared<Port>(*this, server));
  }
}

void Client::start(const Collective& collective) {
  if (servers_.empty()) abort();
  if (fault_) return;
  std::vector<Legs> parts = parts_of(collective, locality_, collective_parts_);
  const Exchange::Ticket ticket = finished_ + std::ssize(unanswered_) + 1;
  unanswered_.push_back(std::ssize(parts));
  for (Legs& part : parts) {
    const Index number = collective_parts_++;
    enqueue(std::move(part), 2 * number, number % server_count(), ticket);
  }
  retire_tickets();
}

void Client::start(std::span<const Store::Call> calls, const std::string& recipe) {
  using Kind = Store::Call::Kind;
  if (servers_.empty()) abort();
  if (fault_) return;
  for (const Store::Call& call : calls) {
    PartRequest part{{}, {call.outgoing}, call.incoming};
    part.request.set_kind(call.kind == Kind::put   ? wire::Request::PUT
                          : call.kind == Kind::get ? wire::Request::GET
                                                   : wire::Request::UPDATE);
    part.request.set_part(call.part);
    part.request.set_row(call.row);
    part.request.set_recipe(recipe);
    enqueue({std::move(part)}, 2 * store_parts_++ + 1, server_count() + call.part % server_count(),
            0);
  }
}

void Client::enqueue(Legs legs, Index id, Index lane, Exchange::Ticket ticket) {
  open_.emplace(id, Open{std::move(legs), lane, ticket});
  lanes_[lane].waiting.push_back(id);
  send_due(lane);
}

Index Client::server_of(const Open& open) const {
  return open.legs[0].server >= 0 ? open.legs[0].server : open.lane % server_count();
}

void Client::send(Index id) {
  Open& open = open_.at(id);
  PartRequest& leg = open.legs[0];
  if (leg.pack) leg.pack();
  leg.request.set_id(id);
  servers_[server_of(open)]->send(leg.request.SerializeAsString(), leg.outgoing);
}

void Client::send_due(Index number) {
  Lane& lane = lanes_[number];
  for (; lane.in_flight < kWindow && !lane.waiting.empty(); ++lane.in_flight) {
    send(lane.waiting.front());
    lane.waiting.pop_front();
  }
}

void Client::retire_tickets() {
  const Exchange::Ticket before = finished_;
  for (; !unanswered_.empty() && unanswered_.front() == 0; ++finished_) unanswered_.pop_front();
  if (finished_ != before) hooks_.on_change();
}

std::span<std::byte> Client::place_of(Index id, Index server) {
  const auto found = open_.find(id);
  if (found == open_.end() || server_of(found->second) != server) {
    throw Failure("it answered what nobody asked");
  }
  return found->second.legs[0].incoming;
}

void Client::finish(Index id) {
  Legs& legs = open_.at(id).legs;
  if (legs[0].unpack) legs[0].unpack();
  if (legs.size() > 1) {
    legs.erase(legs.begin());
    return send(id);
  }
  const Open open = std::move(open_.extract(id).mapped());
  --lanes_[open.lane].in_flight;
  send_due(open.lane);
  hooks_.on_answer();
  if (open.ticket == 0) {
    if (++answered_calls_ == store_parts_) hooks_.on_change();
  } else if (--unanswered_[open.ticket - finished_ - 1] == 0) {
    retire_tickets();
  }
}

void Client::fail(Fault fault) {
  if (fault_) return;
  fault_ = fault;
  cut();
  hooks_.on_change();
}

void Client::cut() {
  for (const SharedChannel& server : servers_) server->cut();
}

}  // namespace trainerd
