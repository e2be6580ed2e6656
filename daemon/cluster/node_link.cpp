#include "daemon/cluster/node_link.h"

#include <future>

#include "base/host.h"
#include "base/text.h"

namespace trainerd::cluster {
namespace {

constexpr double kAnswerSeconds = 30;
constexpr double kHandshakeSeconds = 5;

}  // namespace

ClusterClient::ClusterClient(config::ClusterConfig cluster)
    : config(std::move(cluster)), keyring(Keyring::of_user()) {
  keyring.places = {node::node_folder() / "tokens"};
  if (keyring.own.empty())
    throw BadInput("cannot keep a token in {}. Set $TRAINERD_TOKEN", config_folder());
}

NodeLink::NodeLink(ClusterClient& client, Target target)
    : client_(client), target_(std::move(target)) {
  if (!client.config.ssh_command.empty()) target_.ssh_command = client.config.ssh_command;
  reconnect();
}

void NodeLink::reconnect() try { connect(); } catch (const Error& error) {
  const bool is_stop = error.status() == ExitStatus::stopped;
  throw Error(is_stop ? error.status() : ExitStatus::bad_input,
              is_stop ? error.what() : fmt::format("cannot use {}: {}", name(), error.what()));
}

void NodeLink::connect() {
  channel_.reset();
  const auto call = [&](std::vector<Address> addresses, double seconds) {
    greet(dial(client_.network, {std::move(addresses), client_.keyring, node::kNodePurpose},
               seconds));
  };
  if (client_.config.daemon_port > 0) {
    const std::string host = name().substr(name().find('@') + 1);
    return call({{host, client_.config.daemon_port}}, kHandshakeSeconds);
  }
  const bool is_here =
      name() == host_name() || (name() == "localhost" && target_.ssh_command.empty());
  try {
    if (!is_here && !target_.addresses.empty())
      return call(parse_addresses(target_.addresses), 0.5);
  } catch (const Failure&) {
    target_.addresses.clear();
  }
  const PortRange ports = client_.config.ports;
  const TunnelOptions options{
      is_here ? "" : name(),
      target_.ssh_command,
      {"relay", ports.first > 0 ? fmt::format("--port_range={}-{}", ports.first, ports.last)
                                : "--port_range="},
      target_.is_for_job,
      client_.keyring.own};
  for (bool is_last_try = false; !channel_; is_last_try = true) {
    tunnel_ = std::make_unique<Tunnel>(options);
    try {
      greet(BlockingChannel(client_.network.secure(
          tunnel_->take_socket(), key_for(options.token, node::kNodePurpose), kHandshakeSeconds)));
    } catch (const WrongKey&) {
      throw Failure("its daemon refuses our token");
    } catch (const Failure&) {
      if (is_last_try) throw;
    }
  }
}

// An idle daemon may exit just as a client connects. Once it has answered, it stays.
void NodeLink::greet(BlockingChannel channel) {
  channel.send(node::make_call(wire::NodeCall::GREET));
  if (!channel.receive<wire::NodeAnswer>(kAnswerSeconds))
    throw Failure("its daemon does not answer");
  channel_ = std::move(channel);
}

wire::NodeAnswer NodeLink::ask(const wire::NodeCall& call) {
  std::optional<wire::NodeAnswer> answer;
  try {
    if (!channel_) throw Failure("there is no connection");
    channel_->send(call);
    answer = channel_->receive<wire::NodeAnswer>(kAnswerSeconds);
    if (!answer) throw Failure("it does not answer. A file system there may be hung");
  } catch (const Failure& failure) {
    channel_.reset();
    throw Failure("lost the daemon on {}: {}", name(), failure.what());
  }
  if (answer->error().empty()) return *answer;
  throw Error(static_cast<ExitStatus>(answer->error_status()),
              fmt::format("on {}: {}", name(), printable(answer->error())));
}

wire::NodeAnswer::Description NodeLink::describe(const std::string& interfaces) {
  wire::NodeCall call = node::make_call(wire::NodeCall::DESCRIBE);
  call.set_interfaces(interfaces);
  return ask(call).description();
}

void for_all_hosts(Index count, const std::function<void(Index)>& work) {
  std::vector<std::future<void>> tasks(count);
  for (Index i = 0; i < count; ++i) tasks[i] = std::async(std::launch::async, work, i);
  for (const std::future<void>& task : tasks) task.wait();
  for (std::future<void>& task : tasks) task.get();
}

NodeLink::Target target_of(const wire::JobSpec& spec, int share) {
  return {spec.shares(share).name(), spec.shares(share).addresses(), spec.ssh_command()};
}

}  // namespace trainerd::cluster
