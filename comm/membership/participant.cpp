#include "comm/membership/participant.h"

#include <algorithm>
#include <map>

namespace trainerd::inline comm {
namespace {

Locality locality_of(const Roster& roster, int rank) {
  struct Host {
    std::vector<int> workers;
    std::vector<int> servers;
  };
  std::map<std::string_view, Host> hosts;
  for (int peer = 0; peer < roster.workers(); ++peer)
    hosts[roster[peer].host()].workers.push_back(peer);
  for (int server = 0; server < std::ssize(roster.servers()); ++server) {
    const auto host = hosts.find(roster[roster.servers()[server]].host());
    if (host != hosts.end()) host->second.servers.push_back(server);
  }
  if (hosts.size() == 1) return {rank, roster.workers()};
  // On a host with no server, each worker sends its own term across the network.
  int parties = 0;
  for (const auto& [name, host] : hosts)
    parties += host.servers.empty() ? static_cast<int>(host.workers.size()) : 1;
  const Host& own = hosts[roster[rank].host()];
  return {rank, roster.workers(), parties, own.servers.empty() ? std::vector{rank} : own.workers,
          own.servers};
}

}  // namespace

Participant::Participant(Membership::Options options, MembershipIo& io, ServerHooks hooks,
                         PsClient::Hooks client_hooks)
    : membership(std::move(options), io),
      io_(io),
      hooks_(std::move(hooks)),
      client_hooks_(std::move(client_hooks)) {}

void Participant::catch_up() {
  if (client_ && client_->fault() && generation_ == membership.roster()) {
    const PsClient::Fault& fault = *client_->fault();
    const int rank = fault.is_server ? generation_->servers()[fault.index] : fault.index;
    membership.blame((*generation_)[rank].id());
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
  const int rank = roster.rank_of(membership.self().id());
  if (std::count(roster.servers().begin(), roster.servers().end(), rank) > 0) {
    server_ = std::make_unique<Server>(roster.workers(), storage_, hooks_);
  }
  if (rank >= roster.workers()) return;
  wire::Hello hello;
  hello.set_is_joining(true);
  hello.set_job(roster.job());
  hello.set_generation(roster.number());
  hello.set_rank(rank);
  std::vector<SharedChannel> channels;
  // The only member of a job needs no server.
  for (std::size_t i = 0; i < roster.servers().size() && roster.size() > 1; ++i) {
    channels.push_back(io_.connect(roster[roster.servers()[i]], hello));
  }
  client_ =
      std::make_unique<PsClient>(locality_of(roster, rank), std::move(channels), client_hooks_);
}

void Participant::close() {
  client_.reset();
  server_.reset();
}

void Participant::admit(const wire::Hello& caller, SharedChannel channel) {
  constexpr std::size_t kMaxEarlyWorkers = 1 << 16;
  const bool is_known = generation_ && caller.job() == generation_->job();
  if ((!generation_ || (is_known && caller.generation() > generation_->number())) &&
      early_.size() < kMaxEarlyWorkers) {
    early_.emplace_back(caller, std::move(channel));
  } else if (is_known && caller.generation() == generation_->number() && server_) {
    server_->attach(caller.rank(), std::move(channel));
  } else {
    channel->abort();
  }
}

}  // namespace trainerd::inline comm
