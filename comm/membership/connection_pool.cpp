#include "comm/membership/connection_pool.h"

#include <algorithm>

namespace trainerd::inline comm {
namespace {

using wire::Hello;

constexpr double kMinConnectSeconds = 3;

// Each process has its own key, so a connection that reaches another process fails its handshake.
std::string purpose_of(ProcessId id) { return fmt::format("process {:x}", id); }

// An address that is known to work is tried before the others.
void prefer(const std::string& host, Hello& process) {
  std::vector<Address> addresses = parse_addresses(process.addresses());
  std::stable_partition(addresses.begin(), addresses.end(),
                        [&](const Address& address) { return address.host == host; });
  process.set_addresses(text_of(addresses));
}

}  // namespace

struct ConnectionPool::Link {
  SharedChannel channel;  // This is null once the link is dropped.
  bool awaits_hello = false;
  ProcessId id = 0;
  std::string address{};
  double silence = 0;
  bool is_unanswered = false;  // The attempt failed in a way that does not prove the peer gone.
};

class ConnectionPool::Reader final : public Receiver {
 public:
  Reader(ConnectionPool& owner, const std::shared_ptr<Link>& link) : owner_(owner), link_(link) {}

  std::span<std::byte> on_header(std::string_view header, Index /*payload_bytes*/) override {
    header_ = header;
    return {};
  }
  bool on_payload() override {
    const std::shared_ptr<Link> link = link_.lock();
    if (!link || !link->channel) return false;
    if (std::exchange(link->awaits_hello, false))
      return owner_.greet(*link, parsed<Hello>(header_));
    owner_.on_note(*link, parsed<wire::Note>(header_));
    return true;
  }
  void on_closed(const std::string& /*reason*/) override {
    if (const std::shared_ptr<Link> link = link_.lock()) owner_.drop(*link, !link->is_unanswered);
  }

 private:
  ConnectionPool& owner_;
  std::weak_ptr<Link> link_;
  std::string header_;
};

ConnectionPool::ConnectionPool(Network& network, const GroupOptions& options, Hello own,
                               Hooks hooks)
    : network_(network),
      options_(options),
      own_(std::move(own)),
      hooks_(std::move(hooks)),
      // A process that was started by hand with wrong flags must reach worker 0 to be told so.
      // Otherwise the key names the job, which keeps other jobs' processes out.
      rendezvous_purpose_(options.identity.is_by_hand ? "lobby"
                                                      : "lobby of " + options.identity.job) {}

ConnectionPool::~ConnectionPool() {
  for (const std::shared_ptr<Link>& link : links_) {
    if (link->channel) link->channel->close();
  }
}

std::vector<std::string> ConnectionPool::keys() {
  return derive_keys(tokens(), {purpose_of(own_.id()), rendezvous_purpose_});
}

void ConnectionPool::answer(SharedChannel caller) {
  const auto& link = links_.emplace_back(std::make_shared<Link>(Link{std::move(caller), true}));
  link->channel->read_into(std::make_shared<Reader>(*this, link));
}

bool ConnectionPool::greet(Link& link, const Hello& caller) {
  if (caller.is_joining() && caller.job() != 0) {
    hooks_.on_worker(caller, std::exchange(link.channel, nullptr));
    return false;
  }
  const std::optional<wire::Note> rejection = hooks_.refusal_for(caller);
  if (!rejection) return true;
  link.channel->send(rejection->SerializeAsString(), {});
  std::exchange(link.channel, nullptr)->close();
  return false;
}

void ConnectionPool::on_note(Link& link, wire::Note note) {
  link.silence = 0;
  if (note.sender() != 0 && (link.id == 0 || link.id == note.sender())) {
    by_id_[link.id = note.sender()] = &link;
  }
  if (note.has_caller()) prefer(link.channel->far_end().host, *note.mutable_caller());
  hooks_.on_note(note);
}

SharedChannel ConnectionPool::dial(const Hello& to,
                                   std::function<void(const DialResult&)> on_done) {
  std::vector<Address> addresses = parse_addresses(to.addresses());
  if (to.host() == own_.host() && !options_.identity.address) {
    addresses.insert(addresses.begin(), {"127.0.0.1", to.port()});
  }
  const std::string purpose = to.id() != 0 ? purpose_of(to.id()) : rendezvous_purpose_;
  return connect_async(network_, std::move(addresses), derive_keys(tokens(), {purpose}),
                       std::max(kMinConnectSeconds, 0.6 * options_.peer_timeout_seconds),
                       std::move(on_done));
}

void ConnectionPool::send(const Hello& to, const wire::Note& note) {
  const bool has_id = to.id() != 0;
  const bool is_linked = has_id ? by_id_.contains(to.id()) : by_address_.contains(to.addresses());
  if (!is_linked && has_id && to.port() == 0) return;
  Link*& link = has_id ? by_id_[to.id()] : by_address_[to.addresses()];
  if (!is_linked) {
    const auto& made = links_.emplace_back(std::make_shared<Link>());
    link = made.get();
    link->id = to.id();
    link->address = has_id ? "" : to.addresses();
    link->channel = dial(to, [this, weak = std::weak_ptr(made)](const DialResult& result) {
      const std::shared_ptr<Link> failed = weak.lock();
      if (!failed || result.channel) return;
      failed->is_unanswered = !result.is_refused;
      if (failed->address == text_of(options_.identity.rendezvous))
        hooks_.on_rendezvous_error(result);
    });
    link->channel->send(own_.SerializeAsString(), {});
    link->channel->read_into(std::make_shared<Reader>(*this, made));
  }
  link->channel->send(note.SerializeAsString(), {});
}

SharedChannel ConnectionPool::connect(const Hello& server, const Hello& hello) {
  if (server.id() == own_.id()) {
    auto [workers_end, servers_end] = local_channel(network_);
    hooks_.on_worker(hello, servers_end);
    return workers_end;
  }
  SharedChannel channel = dial(server, [](const DialResult& /*result*/) {});
  channel->send(hello.SerializeAsString(), {});
  return channel;
}

void ConnectionPool::drop(Link& link, bool is_loss) {
  if (!link.channel) return;
  std::exchange(link.channel, nullptr)->abort();
  by_address_.erase(link.address);
  const auto current = by_id_.find(link.id);
  if (current == by_id_.end() || current->second != &link) return;
  by_id_.erase(current);
  if (is_loss) hooks_.on_loss(link.id);
}

// After a partition, a new connection is quicker than TCP's next retransmission on the old one.
void ConnectionPool::tick(double seconds) {
  const double longest = std::max(2 * options_.peer_timeout_seconds, 5.0);
  for (const std::shared_ptr<Link>& link : links_) {
    link->silence += seconds;
    if (link->silence > longest) drop(*link, false);
  }
  links_.remove_if([](const std::shared_ptr<Link>& link) { return !link->channel; });
}

}  // namespace trainerd::inline comm
