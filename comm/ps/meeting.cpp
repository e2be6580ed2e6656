#include "comm/ps/meeting.h"

#include <list>
#include <thread>

#include "base/host.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "comm/ps/messages.h"

namespace trainerd {
namespace {

using wire::Hello;
using wire::Roster;

constexpr double kGreetingSeconds = 5;
constexpr double kJoiningSeconds = 20;  // All are known to be up by then.
constexpr double kRefusalSeconds = 5;
constexpr double kFarewellSeconds = 1;

std::string role_of(const Hello& member) {
  return fmt::format("{} {}", member.is_ps() ? "ps" : "worker", member.index());
}

std::string name_of(const Hello& member) {
  return fmt::format("{} on {}", role_of(member), printable(member.host()));
}

std::string difference(const Hello& ours, const Hello& theirs) {
  const auto both = [&](std::string_view what, std::string_view own, std::string_view other) {
    return fmt::format("{} has {} '{}', but {} has '{}'", name_of(theirs), what, printable(other),
                       name_of(ours), own);
  };
  if (ours.version() != theirs.version()) return both("version", ours.version(), theirs.version());
  for (int i = 0; i < ours.terms_size(); ++i) {
    const std::string other = i < theirs.terms_size() ? theirs.terms(i) : "";
    const std::string& own = ours.terms(i);
    const std::size_t gap = own.find(' ');
    if (own == other) continue;
    return both(own.substr(0, gap), own.substr(gap + 1), other.substr(other.find(' ') + 1));
  }
  if (theirs.is_ps() || theirs.workers() == ours.workers()) return "";
  return both("a worker count of", std::to_string(ours.workers()),
              std::to_string(theirs.workers()));
}

// Those who have called and said who they are.
class Hall {
 public:
  struct Guest {
    Line line;
    Hello hello{};
    Stopwatch waited{};
  };

  explicit Hall(Listener& listener) : listener_(listener) {}

  std::optional<Guest> next() {
    while (SharedChannel caller = listener_.accept(silent_.empty() ? 0.02 : 0)) {
      silent_.push_back({Line(std::move(caller))});
    }
    for (auto guest = silent_.begin(); guest != silent_.end();) {
      try {
        if (std::optional<Hello> hello = guest->line.receive<Hello>(0.001)) {
          Guest known{std::move(guest->line), std::move(*hello)};
          silent_.erase(guest);
          return known;
        }
        guest =
            guest->waited.seconds() > kGreetingSeconds ? silent_.erase(guest) : std::next(guest);
      } catch (const Failure&) {
        guest = silent_.erase(guest);
      }
    }
    return std::nullopt;
  }

 private:
  Listener& listener_;
  std::list<Guest> silent_;
};

class Meeting {
 public:
  explicit Meeting(MeetingOptions options)
      : options_(std::move(options)),
        seat_(options_.seat),
        party_(std::make_unique<Party>(options_)) {
    own_.set_version(options_.version);
    own_.set_is_ps(seat_.is_ps);
    own_.set_index(seat_.index);
    own_.set_host(host_name());
    own_.set_pid(getpid());
    for (const std::string& term : options_.terms) own_.add_terms(term);
    own_.set_workers(seat_.workers);
    own_.add_terms(fmt::format("--num_ps {}", seat_.ps_count));
    own_.add_terms(fmt::format("--encrypt_tensors {}", options_.encrypts_tensors));
    if (seat_.serves() || seat_.is_chief()) listen();
  }

  std::unique_ptr<Party> run() && {
    const Roster roster = seat_.is_chief() ? gather_all() : check_in();
    if (roster.is_finished()) return nullptr;
    waited_.lap();
    options_.seat.workers = roster.workers();
    own_.set_is_joining(true);
    options_.patience_seconds = kJoiningSeconds;
    auto [own_end, servers_end] = local_channel(party_->network);
    for (const Hello& server : roster.servers()) {
      if (server.is_ps()) party_->ps_members.push_back({server.host(), server.pid()});
      if (seat_.is_ps) continue;
      const bool is_own = role_of(server) == seat_.name();
      party_->servers.push_back({name_of(server), is_own ? own_end : join(server)});
    }
    if (seat_.serves()) start_server(servers_end);
    if (party_->listener) party_->listener->turn_away();
    return std::move(party_);
  }

 private:
  // A person's mistakes must reach worker 0 to be named, and other jobs' callers must not.
  std::string lobby_purpose() const { return seat_.is_by_hand ? "lobby" : "lobby of " + seat_.job; }
  std::string purpose_of(const Hello& server) const { return role_of(server) + " of " + seat_.job; }

  void listen() {
    Descriptor socket = std::move(options_.listener);
    if (!socket && seat_.address) {
      const int port = seat_.address->port;
      socket = listen_on(listening_host_for(seat_.address->host),
                         port > 0 ? PortRange{port, port} : options_.ports);
    }
    if (!socket) socket = listen_on("", options_.ports);
    const int port = own_end_of(socket.number()).port;
    if (seat_.serves()) {
      own_.set_port(port);
      own_.set_addresses(text_of(at_port(
          seat_.address ? std::vector{seat_.address->host} : own_addresses(options_.interfaces),
          port)));
    }
    party_->listener = party_->network.listen(
        std::move(socket), keys_for(options_.keyring, {lobby_purpose(), purpose_of(own_)}));
  }

  // Called while waiting.
  void be_patient(const std::string& for_what) {
    if (options_.hooks.wants_stop()) {
      throw Error(ExitStatus::stopped, "stopped while waiting for " + for_what);
    }
    if (waited_.seconds() > options_.patience_seconds) {
      throw Failure(
          "gave up after {:.0f} s of waiting for {}. Check that all run, with one token, and that "
          "no "
          "firewall is in the way: see --interface and --port_range",
          waited_.seconds(), for_what);
    }
    if (waited_.seconds() < next_notice_) return;
    log_info("waiting for " + for_what);
    next_notice_ *= 4;
  }

  Roster gather_all() {
    Hall hall(*party_->listener);
    std::map<std::pair<bool, int>, Hall::Guest> present;
    Roster roster;
    roster.set_workers(seat_.workers);
    roster.set_is_finished(options_.is_finished);
    while (std::ssize(present) + 1 < seat_.workers + seat_.ps_count) {
      if (options_.is_finished && waited_.seconds() > kFarewellSeconds) break;
      std::optional<Hall::Guest> guest = hall.next();
      for (auto other = present.begin(); other != present.end();) {
        other = has_gone(other->second.line) ? present.erase(other) : std::next(other);
      }
      if (!guest) {
        be_patient(missing_from(present));
        continue;
      }
      const std::pair key(guest->hello.is_ps(), guest->hello.index());
      Roster refusal;
      refusal.set_refusal(difference(own_, guest->hello));
      const bool is_open = key.second >= (key.first ? 0 : 1) && !present.contains(key) &&
                           key.second < (key.first ? seat_.ps_count : seat_.workers);
      if (refusal.refusal().empty() && !is_open) {
        refusal.set_refusal(fmt::format("the job has no free place for {}. Check --task_index",
                                        name_of(guest->hello)));
      }
      if (refusal.refusal().empty()) {
        present.emplace(key, std::move(*guest));
      } else {
        log_warning("refusing a peer: " + refusal.refusal());
        guest->line.send(refusal);
      }
    }
    if (seat_.serves()) *roster.add_servers() = own_;
    for (const auto& [key, guest] : present) {
      if (guest.hello.port() > 0) *roster.add_servers() = guest.hello;
    }
    for (Hello& server : *roster.mutable_servers()) server.clear_terms();
    for (auto& [key, guest] : present) guest.line.send(roster);
    return roster;
  }

  static bool has_gone(Line& line) try {
    return line.receive<Hello>(0).has_value();
  } catch (const Failure&) {
    return true;
  }

  std::string missing_from(const std::map<std::pair<bool, int>, Hall::Guest>& present) const {
    constexpr std::size_t kMostNamed = 8;
    std::vector<std::string> names;
    for (int i = -seat_.ps_count; i < seat_.workers && names.size() < kMostNamed; ++i) {
      const std::pair key(i < 0, i < 0 ? i + seat_.ps_count : i);
      if (i == 0 || present.contains(key)) continue;
      names.push_back(fmt::format("{} {}", key.first ? "ps" : "worker", key.second));
    }
    return trainerd::join(names, ", ");
  }

  Roster check_in() {
    for (;; pause()) {
      std::optional<Line> line = call({seat_.lobby, options_.keyring, lobby_purpose()}, "worker 0");
      if (!line) continue;
      lobby_address_ = line->channel().far_end();
      if (!seat_.address) prefer(line->channel().own_end().host, own_);
      line->send(own_);
      if (const std::optional<Roster> roster = await_roster(*line)) {
        if (roster->refusal().empty()) return *roster;
        throw BadInput("refused by the job: {}", roster->refusal());
      }
      be_patient("worker 0, which hung up");
    }
  }

  // Nothing if worker 0 goes away, as it does when it is restarted.
  std::optional<Roster> await_roster(Line& line) {
    for (;; be_patient("the others to reach worker 0")) {
      try {
        if (std::optional<Roster> roster = line.receive<Roster>(0.05)) return roster;
      } catch (const Failure&) {
        return std::nullopt;
      }
    }
  }

  // An address that has carried a connection goes before those that only might.
  static void prefer(const std::string& host, Hello& member) {
    std::vector<Address> addresses = parse_addresses(member.addresses());
    std::stable_partition(addresses.begin(), addresses.end(),
                          [&](const Address& address) { return address.host == host; });
    member.set_addresses(text_of(addresses));
  }

  SharedChannel join(Hello server) {
    prefer(lobby_address_.host, server);
    Callee callee{parse_addresses(server.addresses()), options_.keyring, purpose_of(server)};
    if (server.host() == own_.host() && !seat_.address) {
      callee.addresses.insert(callee.addresses.begin(), {"127.0.0.1", server.port()});
    }
    for (;; pause()) {
      std::optional<Line> line = call(callee, name_of(server));
      if (!line) continue;
      line->send(own_);
      return std::move(*line).release();
    }
  }

  std::optional<Line> call(const Callee& callee, const std::string& name) {
    std::string fault;
    try {
      return dial(party_->network, callee, 1 + std::min(waited_.seconds(), 2.0));
    } catch (const Refused& refused) {
      fault = fmt::format("{}. Give all hosts one $TRAINERD_TOKEN, home folder or --train_dir",
                          refused.what());
      // A token may yet appear in the train folder. And unless a person gave the address, another
      // job may be answering there while worker 0 starts.
      const bool is_lasting = waited_.seconds() > kRefusalSeconds && !own_.is_joining();
      if (options_.keyring.places.empty() && (seat_.is_by_hand || is_lasting)) {
        throw BadInput("{} at {}", name, fault);
      }
      if (is_lasting && logs_only_errors() && !std::exchange(has_told_refusal_, true)) {
        log_warning_from_any_rank(fmt::format("{} at {}", name, fault));
      }
    } catch (const Failure& failure) {
      fault = failure.what();
    }
    be_patient(fmt::format("{} ({})", name, fault));
    return std::nullopt;
  }

  void pause() const {
    std::this_thread::sleep_for(
        std::chrono::duration<double>(std::clamp(waited_.seconds() / 4, 0.01, 0.25)));
  }

  void start_server(const SharedChannel& from_own_worker) {
    std::vector<Server::Client> workers(seat_.workers);
    if (!seat_.is_ps) workers[seat_.index] = {name_of(own_), from_own_worker};
    Hall hall(*party_->listener);
    for (int next = 0; next < seat_.workers;) {
      if (workers[next].channel) {
        ++next;
      } else if (std::optional<Hall::Guest> guest = hall.next()) {
        const Hello& hello = guest->hello;
        const bool is_expected = !hello.is_ps() && hello.index() >= 0 &&
                                 hello.index() < seat_.workers && hello.is_joining() &&
                                 !workers[hello.index()].channel;
        if (is_expected)
          workers[hello.index()] = {name_of(hello), std::move(guest->line).release()};
      } else {
        be_patient(fmt::format("worker {} to reach {}", next, name_of(own_)));
      }
    }
    party_->network.run(
        [&] { party_->server = std::make_unique<Server>(std::move(workers), options_.hooks); });
  }

  MeetingOptions options_;
  const Seat& seat_;
  std::unique_ptr<Party> party_;
  Hello own_;
  Address lobby_address_;
  Stopwatch waited_;
  double next_notice_ = 2;
  bool has_told_refusal_ = false;
};

}  // namespace

Party::Party(const MeetingOptions& options) : network(options.encrypts_tensors) {}

Party::~Party() {
  network.drain();
  network.run([&] {
    for (const Server::Client& other : servers) other.channel->cut();
    if (server) server->cut();
  });
}

std::unique_ptr<Party> meet(MeetingOptions options) { return Meeting(std::move(options)).run(); }

}  // namespace trainerd
