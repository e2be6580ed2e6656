#include "daemon/cluster/node_link.h"

#include <future>

#include "base/host.h"
#include "base/text.h"

namespace trainerd {
namespace {

constexpr double kAnswerSeconds = 30;
constexpr double kHandshakeSeconds = 5;

}  // namespace

Client::Client(const Settings& settings) : given(settings), keyring(Keyring::of_user()) {
  keyring.places = {node_folder() / "tokens"};
  if (keyring.own.empty())
    throw BadInput("cannot keep a token in {}. Set $TRAINERD_TOKEN", config_folder());
}

NodeLink::NodeLink(Client& client, Target target) : client_(client), target_(std::move(target)) {
  if (client.given.has("ssh_command")) target_.ssh_command = client.given.text("ssh_command");
  reconnect();
}

void NodeLink::reconnect() try { connect(); } catch (const Error& error) {
  const bool is_stop = error.status() == ExitStatus::stopped;
  throw Error(is_stop ? error.status() : ExitStatus::bad_input,
              is_stop ? error.what() : fmt::format("cannot use {}: {}", name(), error.what()));
}

void NodeLink::connect() {
  line_.reset();
  const auto call = [&](std::vector<Address> addresses, double seconds) {
    greet(dial(client_.network, {std::move(addresses), client_.keyring, kNodePurpose}, seconds));
  };
  if (client_.given.has("daemon_port")) {
    const std::string host = name().substr(name().find('@') + 1);
    return call({{host, static_cast<int>(client_.given.integer("daemon_port"))}},
                kHandshakeSeconds);
  }
  const bool is_here =
      name() == host_name() || (name() == "localhost" && target_.ssh_command.empty());
  try {
    if (!is_here && !target_.addresses.empty())
      return call(parse_addresses(target_.addresses), 0.5);
  } catch (const Failure&) {
    target_.addresses.clear();
  }
  const PortRange ports = PortRange::parse(client_.given.text("port_range"));
  const TunnelOptions options{
      is_here ? "" : name(),
      target_.ssh_command,
      {"relay", ports.first > 0 ? fmt::format("--port_range={}-{}", ports.first, ports.last)
                                : "--port_range="},
      target_.is_for_job,
      client_.keyring.own};
  for (bool is_last = false; !line_; is_last = true) {
    tunnel_ = std::make_unique<Tunnel>(options);
    try {
      greet(Line(client_.network.secure(tunnel_->take_socket(),
                                        key_for(options.token, kNodePurpose), kHandshakeSeconds)));
    } catch (const WrongKey&) {
      throw Failure("its daemon refuses our token");
    } catch (const Failure&) {
      if (is_last) throw;
    }
  }
}

// An idle daemon may leave just as we reach it, but not once it has answered.
void NodeLink::greet(Line line) {
  wire::NodeCall call;
  call.set_kind(wire::NodeCall::GREET);
  line.send(call);
  if (!line.receive<wire::NodeAnswer>(kAnswerSeconds)) throw Failure("its daemon does not answer");
  line_ = std::move(line);
}

wire::NodeAnswer NodeLink::ask(const wire::NodeCall& call) {
  std::optional<wire::NodeAnswer> answer;
  try {
    if (!line_) throw Failure("there is no connection");
    line_->send(call);
    answer = line_->receive<wire::NodeAnswer>(kAnswerSeconds);
    if (!answer) throw Failure("it does not answer. Is a mount hung there?");
  } catch (const Failure& failure) {
    line_.reset();
    throw Failure("lost the daemon on {}: {}", name(), failure.what());
  }
  if (answer->error().empty()) return *answer;
  throw Error(static_cast<ExitStatus>(answer->error_status()),
              fmt::format("on {}: {}", name(), printable(answer->error())));
}

wire::NodeAnswer NodeLink::ask(wire::NodeCall::Kind kind, const std::string& id) {
  wire::NodeCall call;
  call.set_kind(kind);
  call.set_id(id);
  call.set_interfaces(client_.given.text("interface"));
  return ask(call);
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

}  // namespace trainerd
