#include "comm/group/participant.h"

#include <algorithm>
#include <map>

namespace trainerd {
namespace {

Locality locality_of(const Roster& roster, int rank) {
  struct Host {
    std::vector<int> workers;
    std::vector<int> servers;
  };
  std::map<std::string_view, Host> hosts;
  for (int place = 0; place < roster.workers(); ++place)
    hosts[roster[place].host()].workers.push_back(place);
  for (int server = 0; server < std::ssize(roster.servers()); ++server) {
    const auto host = hosts.find(roster[roster.servers()[server]].host());
    if (host != hosts.end()) host->second.servers.push_back(server);
  }
  if (hosts.size() == 1) return {rank, roster.workers()};
  // The workers of a host with no server each cross the network themselves.
  int parties = 0;
  for (const auto& [name, host] : hosts)
    parties += host.servers.empty() ? static_cast<int>(host.workers.size()) : 1;
  const Host& own = hosts[roster[rank].host()];
  return {rank, roster.workers(), parties, own.servers.empty() ? std::vector{rank} : own.workers,
          own.servers};
}

}  // namespace

Participant::Participant(Membership::Options options, World& world, ServerHooks hooks,
                         Client::Hooks client_hooks)
    : membership(std::move(options), world),
      world_(world),
      hooks_(std::move(hooks)),
      client_hooks_(std::move(client_hooks)) {}

void Participant::catch_up() {
  if (client_ && client_->fault() && generation_ == membership.roster()) {
    const Client::Fault& fault = *client_->fault();
    const int place = fault.is_server ? generation_->servers()[fault.index] : fault.index;
    membership.blame((*generation_)[place].id());
  }
  const SharedRoster current = membership.is_member() ? membership.roster() : nullptr;
  if (current == generation_) return;
  close();
  generation_ = current;
  if (generation_) open();
  for (auto& [caller, channel] : std::exchange(early_, {})) admit(caller, std::move(channel));
}

void Participant::open() {
  const Roster& roster = *generation_;
  const int place = roster.place_of(membership.self().id());
  if (std::count(roster.servers().begin(), roster.servers().end(), place) > 0) {
    server_ = std::make_unique<Server>(roster.workers(), shelves_, hooks_);
  }
  if (place >= roster.workers()) return;
  wire::Hello hello;
  hello.set_is_joining(true);
  hello.set_job(roster.job());
  hello.set_generation(roster.number());
  hello.set_rank(place);
  std::vector<SharedChannel> channels;
  // Alone it needs none.
  for (std::size_t i = 0; i < roster.servers().size() && roster.size() > 1; ++i) {
    channels.push_back(world_.connect(roster[roster.servers()[i]], hello));
  }
  client_ =
      std::make_unique<Client>(locality_of(roster, place), std::move(channels), client_hooks_);
}

void Participant::close() {
  client_.reset();
  server_.reset();
}

void Participant::admit(const wire::Hello& caller, SharedChannel channel) {
  constexpr std::size_t kMostEarly = 1 << 16;
  const bool is_known = generation_ && caller.job() == generation_->job();
  if ((!generation_ || (is_known && caller.generation() > generation_->number())) &&
      early_.size() < kMostEarly) {
    early_.emplace_back(caller, std::move(channel));
  } else if (is_known && caller.generation() == generation_->number() && server_) {
    server_->seat(caller.rank(), std::move(channel));
  } else {
    channel->cut();
  }
}

}  // namespace trainerd
