#include "daemon/node/peer_daemons.h"

namespace trainerd::node {
namespace {

using Call = wire::NodeCall;
using Record = wire::JobRecord;

constexpr double kDialSeconds = 2;

Call end_notice(const Record& job) {
  Call stop = make_call(Call::STOP, job.spec().id());
  stop.set_cause(job.exit_status());
  stop.set_has_ended(true);
  return stop;
}

}  // namespace

BlockingChannel PeerDaemons::connect(const wire::Share& share) {
  return dial(network_, {parse_addresses(share.addresses()), keyring_, kNodePurpose}, kDialSeconds);
}

std::optional<wire::NodeAnswer> PeerDaemons::ask(const wire::Share& share, const Call& call) try {
  BlockingChannel channel = connect(share);
  channel.send(call);
  return channel.receive<wire::NodeAnswer>(kDialSeconds);
} catch (const Error&) {
  return std::nullopt;
}

// Worker 0's host has several addresses. The one that reaches its daemon will reach the worker.
std::string PeerDaemons::find_rendezvous(const wire::JobSpec& spec) try {
  if (spec.own_share() == 0) return "";
  return Address{connect(spec.shares(0)).channel().far_end().host, spec.lobby_port()}.text();
} catch (const Failure& failure) {
  if (!spec.doors().empty()) return spec.doors().substr(0, spec.doors().find('\n'));
  throw BadInput("cannot reach {} ({}). Behind a firewall, give --interface or --port_range",
                 spec.shares(0).name(), failure.what());
}

// The first host that is still in the job tells the rest, which keeps the number of calls small.
void PeerDaemons::announce_end(const Record& job) {
  const wire::JobSpec& spec = job.spec();
  for (int i = 0; i < spec.shares_size(); ++i) {
    if (i == spec.own_share()) continue;
    const std::optional<wire::NodeAnswer> answer = ask(spec.shares(i), end_notice(job));
    if (i < spec.own_share() && answer && answer->jobs_size() > 0 && !answer->jobs(0).has_left())
      return;
  }
}

void PeerDaemons::recover(wire::JobSpec spec, int own_port, NodeJobs& jobs) {
  const int own = spec.own_share();
  Call call = make_call(Call::INVITE, spec.id());
  for (int i = 0; i < spec.shares_size(); ++i) {
    const auto answer = i == own ? std::nullopt : ask(spec.shares(i), call);
    if (!answer || answer->jobs_size() == 0) continue;
    const Record& there = answer->jobs(0);
    if (there.state() == Record::ENDED && !there.has_left()) {
      jobs.apply(end_notice(there));
      return;
    }
    if (there.roles().empty() || own >= there.spec().shares_size()) continue;

    spec = there.spec();
    spec.set_own_share(own);
    std::vector<Address> addresses = parse_addresses(spec.shares(own).addresses());
    for (Address& address : addresses) address.port = own_port;
    spec.mutable_shares(own)->set_addresses(text_of(addresses));
    jobs.rejoin(spec);
    call.set_kind(Call::AMEND);
    *call.mutable_spec() = spec;
    for (int other = 0; other < spec.shares_size(); ++other) {
      if (other != own) ask(spec.shares(other), call);
    }
    return;
  }
  jobs.abandon(spec.id());
}

}  // namespace trainerd::node
