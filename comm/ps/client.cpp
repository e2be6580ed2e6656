#include "comm/ps/client.h"

namespace trainerd::inline comm {
namespace {

// Each server may have this many unanswered parts. That fills a link with a few milliseconds of
// latency, and bounds the server's memory.
constexpr Index kWindow = 16;

}  // namespace

class PsClient::Reader final : public Receiver {
 public:
  Reader(PsClient& owner, int server) : owner_(owner), server_(server) {}

  std::span<std::byte> on_header(std::string_view header, Index /*payload_bytes*/) override {
    reply_ = parsed<wire::Reply>(header);
    if (reply_.wants_stop()) owner_.hooks_.request_stop();
    return reply_.has_ending() ? std::span<std::byte>() : owner_.buffer_for(reply_.id(), server_);
  }
  bool on_payload() override {
    reply_.has_ending()
        ? owner_.fail({false, std::clamp(reply_.ending().worker(), 0, owner_.locality_.size - 1)})
        : owner_.finish(reply_.id());
    return !reply_.has_ending();
  }
  void on_closed(const std::string& /*reason*/) override { owner_.fail({true, server_}); }

 private:
  PsClient& owner_;
  int server_;
  wire::Reply reply_;
};

PsClient::PsClient(Locality locality, std::vector<SharedChannel> servers, Hooks hooks)
    : locality_(std::move(locality)),
      servers_(std::move(servers)),
      hooks_(std::move(hooks)),
      lanes_(2 * servers_.size()) {
  for (int server = 0; server < server_count(); ++server) {
    servers_[server]->read_into(std::make_shared<Reader>(*this, server));
  }
}

void PsClient::start(const Collective& collective) {
  if (servers_.empty()) abort();
  if (fault_) return;
  std::vector<Hops> parts = parts_of(collective, locality_, collective_parts_);
  const Exchange::Ticket ticket = finished_ + std::ssize(parts_left_) + 1;
  parts_left_.push_back(std::ssize(parts));
  for (Hops& part : parts) {
    const Index number = collective_parts_++;
    enqueue(std::move(part), 2 * number, number % server_count(), ticket);
  }
  retire_tickets();
}

void PsClient::start(std::span<const ParameterStore::Call> calls, const std::string& recipe) {
  using Kind = ParameterStore::Call::Kind;
  if (servers_.empty()) abort();
  if (fault_) return;
  for (const ParameterStore::Call& call : calls) {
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

void PsClient::enqueue(Hops hops, Index id, Index lane, Exchange::Ticket ticket) {
  pending_.emplace(id, PendingPart{std::move(hops), lane, ticket});
  lanes_[lane].waiting.push_back(id);
  fill_window(lane);
}

Index PsClient::server_of(const PendingPart& pending) const {
  return pending.hops[0].server >= 0 ? pending.hops[0].server : pending.lane % server_count();
}

void PsClient::send(Index id) {
  PendingPart& pending = pending_.at(id);
  PartRequest& hop = pending.hops[0];
  if (hop.pack) hop.pack();
  hop.request.set_id(id);
  servers_[server_of(pending)]->send(hop.request.SerializeAsString(), hop.outgoing);
}

void PsClient::fill_window(Index number) {
  Lane& lane = lanes_[number];
  for (; lane.in_flight < kWindow && !lane.waiting.empty(); ++lane.in_flight) {
    send(lane.waiting.front());
    lane.waiting.pop_front();
  }
}

void PsClient::retire_tickets() {
  const Exchange::Ticket before = finished_;
  for (; !parts_left_.empty() && parts_left_.front() == 0; ++finished_) parts_left_.pop_front();
  if (finished_ != before) hooks_.on_change();
}

std::span<std::byte> PsClient::buffer_for(Index id, Index server) {
  const auto found = pending_.find(id);
  if (found == pending_.end() || server_of(found->second) != server) {
    throw Failure("the server answered request {}, which was not sent to it", id);
  }
  return found->second.hops[0].incoming;
}

void PsClient::finish(Index id) {
  Hops& hops = pending_.at(id).hops;
  if (hops[0].unpack) hops[0].unpack();
  if (hops.size() > 1) {
    hops.erase(hops.begin());
    return send(id);
  }
  const PendingPart pending = std::move(pending_.extract(id).mapped());
  --lanes_[pending.lane].in_flight;
  fill_window(pending.lane);
  hooks_.on_answer();
  if (pending.ticket == 0) {
    if (++answered_calls_ == store_parts_) hooks_.on_change();
  } else if (--parts_left_[pending.ticket - finished_ - 1] == 0) {
    retire_tickets();
  }
}

void PsClient::fail(Fault fault) {
  if (fault_) return;
  fault_ = fault;
  abort_channels();
  hooks_.on_change();
}

void PsClient::abort_channels() {
  for (const SharedChannel& server : servers_) server->abort();
}

}  // namespace trainerd::inline comm
