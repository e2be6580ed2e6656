#include "comm/group/switchboard.h"

#include <algorithm>

namespace trainerd {
namespace {

using wire::Hello;

// A key is good for one process, so a call that reaches another fails in its handshake.
std::string purpose_of(ProcessId id) { return fmt::format("process {:x}", id); }

// An address that has carried a connection goes before those that only might.
void prefer(const std::string& host, Hello& process) {
  std::vector<Address> addresses = parse_addresses(process.addresses());
  std::stable_partition(addresses.begin(), addresses.end(),
                        [&](const Address& address) { return address.host == host; });
  process.set_addresses(text_of(addresses));
}

}  // namespace

struct Switchboard::Link {
  SharedChannel channel;  // Null once it is dropped.
  bool awaits_hello = false;
  ProcessId id = 0;
  std::string door{};
  double silence = 0;
  bool is_unanswered = false;  // The call failed, but not for certain because the peer has gone.
};

class Switchboard::Port final : public Receiver {
 public:
  Port(Switchboard& owner, const std::shared_ptr<Link>& link) : owner_(owner), link_(link) {}

  std::span<std::byte> begin(std::string_view header, Index /*payload_bytes*/) override {
    header_ = header;
    return {};
  }
  bool end() override {
    const std::shared_ptr<Link> link = link_.lock();
    if (!link || !link->channel) return false;
    if (std::exchange(link->awaits_hello, false))
      return owner_.greet(*link, parsed<Hello>(header_));
    owner_.hear(*link, parsed<wire::Note>(header_));
    return true;
  }
  void lose(const std::string& /*reason*/) override {
    if (const std::shared_ptr<Link> link = link_.lock()) owner_.drop(*link, !link->is_unanswered);
  }

 private:
  Switchboard& owner_;
  std::weak_ptr<Link> link_;
  std::string header_;
};

Switchboard::Switchboard(Network& network, const GroupOptions& options, Hello own, Hooks hooks)
    : network_(network),
      options_(options),
      own_(std::move(own)),
      hooks_(std::move(hooks)),
      // A person's mistakes must reach worker 0 to be named, and other jobs' callers must not.
      lobby_purpose_(options.seat.is_by_hand ? "lobby" : "lobby of " + options.seat.job) {}

Switchboard::~Switchboard() {
  for (const std::shared_ptr<Link>& link : links_) {
    if (link->channel) link->channel->close();
  }
}

std::vector<std::string> Switchboard::keys_for(const std::vector<std::string>& purposes) {
  std::vector<std::string> keys;
  for (const std::string& token : tokens_ ? *tokens_ : options_.keyring.tokens()) {
    for (const std::string& purpose : purposes) keys.push_back(key_for(token, purpose));
  }
  return keys;
}

std::vector<std::string> Switchboard::keys() {
  return keys_for({purpose_of(own_.id()), lobby_purpose_});
}

void Switchboard::keep_tokens() {
  if (!tokens_) tokens_ = options_.keyring.tokens();
}

void Switchboard::answer(SharedChannel caller) {
  const auto& link = links_.emplace_back(std::make_shared<Link>(Link{std::move(caller), true}));
  link->channel->read_into(std::make_shared<Port>(*this, link));
}

bool Switchboard::greet(Link& link, const Hello& caller) {
  if (caller.is_joining() && caller.job() != 0) {
    hooks_.on_worker(caller, std::exchange(link.channel, nullptr));
    return false;
  }
  const std::optional<wire::Note> last_word = hooks_.vet(caller);
  if (!last_word) return true;
  link.channel->send(last_word->SerializeAsString(), {});
  std::exchange(link.channel, nullptr)->close();
  return false;
}

void Switchboard::hear(Link& link, wire::Note note) {
  link.silence = 0;
  if (note.sender() != 0 && (link.id == 0 || link.id == note.sender())) {
    by_id_[link.id = note.sender()] = &link;
  }
  if (note.has_caller()) prefer(link.channel->far_end().host, *note.mutable_caller());
  hooks_.on_note(note);
}

SharedChannel Switchboard::dial(const Hello& to, std::function<void(const CallFault&)> on_fault) {
  std::vector<Address> addresses = parse_addresses(to.addresses());
  if (to.host() == own_.host() && !options_.seat.address) {
    addresses.insert(addresses.begin(), {"127.0.0.1", to.port()});
  }
  return call(network_, std::move(addresses),
              keys_for({to.id() != 0 ? purpose_of(to.id()) : lobby_purpose_}), std::move(on_fault));
}

void Switchboard::send(const Hello& to, const wire::Note& note) {
  const bool is_door = to.id() == 0;
  const bool is_linked = is_door ? by_door_.contains(to.addresses()) : by_id_.contains(to.id());
  if (!is_linked && !is_door && to.port() == 0) return;
  Link*& link = is_door ? by_door_[to.addresses()] : by_id_[to.id()];
  if (!is_linked) {
    const auto& made = links_.emplace_back(std::make_shared<Link>());
    link = made.get();
    link->id = to.id();
    link->door = is_door ? to.addresses() : "";
    link->channel = dial(to, [this, weak = std::weak_ptr(made)](const CallFault& fault) {
      const std::shared_ptr<Link> failed = weak.lock();
      if (!failed) return;
      failed->is_unanswered = !fault.is_closed;
      if (failed->door == text_of(options_.seat.lobby)) hooks_.on_lobby_fault(fault);
    });
    link->channel->send(own_.SerializeAsString(), {});
    link->channel->read_into(std::make_shared<Port>(*this, made));
  }
  link->channel->send(note.SerializeAsString(), {});
}

SharedChannel Switchboard::connect(const Hello& server, const Hello& hello) {
  if (server.id() == own_.id()) {
    auto [workers_end, servers_end] = local_channel(network_);
    hooks_.on_worker(hello, servers_end);
    return workers_end;
  }
  SharedChannel channel = dial(server, {});
  channel->send(hello.SerializeAsString(), {});
  return channel;
}

void Switchboard::drop(Link& link, bool is_loss) {
  if (!link.channel) return;
  std::exchange(link.channel, nullptr)->cut();
  by_door_.erase(link.door);
  const auto current = by_id_.find(link.id);
  if (current == by_id_.end() || current->second != &link) return;
  by_id_.erase(current);
  if (is_loss) hooks_.on_loss(link.id);
}

// After a partition, a new connection is quicker than TCP's next attempt on the old one.
void Switchboard::tick(double seconds) {
  const double longest = std::max(2 * options_.timeout_seconds, 5.0);
  for (const std::shared_ptr<Link>& link : links_) {
    link->silence += seconds;
    if (link->silence > longest) drop(*link, false);
  }
  links_.remove_if([](const std::shared_ptr<Link>& link) { return !link->channel; });
}

}  // namespace trainerd
