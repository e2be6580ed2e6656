#include "daemon/launch/group_options.h"

#include "base/checksum.h"
#include "base/host.h"
#include "base/text.h"
#include "daemon/launch/signals.h"
#include "daemon/launch/slurm.h"

namespace trainerd::launch {

TaskIdentity identity_of_rank(const Launcher& launcher, int ps_count) {
  const int workers = launcher.size - ps_count;
  if (workers < 1) {
    throw BadInput("--num_ps={} leaves no worker among the {} that {} started", ps_count,
                   count_of(launcher.size, "rank"), launcher.name);
  }
  const bool is_ps = launcher.rank >= workers;
  return {"", is_ps, launcher.rank - (is_ps ? workers : 0), workers, ps_count};
}

GroupOptions group_options(TaskIdentity identity, const config::LaunchConfig& config) {
  if (!config.interfaces.empty()) {
    own_addresses(config.interfaces);  // Throws if this host lacks the interfaces.
    setenv("NCCL_SOCKET_IFNAME", ("=" + config.interfaces).c_str(), 0);
  }
  return {.identity = std::move(identity),
          .keyring = {},
          .interfaces = config.interfaces,
          .ports = PortRange::parse(config.port_range),
          .encrypts_tensors = config.encrypts_tensors,
          .exchange_timeout_seconds = config.exchange_timeout_seconds,
          .request_stop = request_stop};
}

Keyring keyring_for(const TaskIdentity& identity, const config::LaunchConfig& config) {
  Keyring keyring = Keyring::of_user();
  if (!environment("TRAINERD_TOKEN").value_or("").empty()) return keyring;
  if (config.train_dir) {
    keyring.places = {*config.train_dir / ".token"};
    try {
      if (identity.is_first_worker()) write_token_if_absent(keyring.places[0], random_token());
    } catch (const Failure&) {
      return keyring;  // The chief reports an unwritable train folder when it claims it.
    }
  } else if (keyring.own.empty()) {
    throw BadInput("there is no home folder to keep a token in. Set $TRAINERD_TOKEN on all hosts");
  }
  return keyring;
}

void broadcast_rendezvous(GroupOptions& options,
                          const std::function<std::string(const std::string&)>& broadcast) {
  constexpr std::size_t kMaxAddresses = 4;  // Launchers limit the length of a value.
  std::string message;
  if (options.identity.is_first_worker()) {
    options.listener = listen_on("", options.ports);
    std::vector<std::string> hosts = own_addresses(options.interfaces);
    hosts.resize(std::min(hosts.size(), kMaxAddresses));
    hosts.emplace_back("127.0.0.1");
    message = fmt::format("{}/{}/{}", random_token(), host_name(),
                          text_of(at_port(hosts, own_end_of(options.listener.number()).port)));
  }
  const std::vector<std::string> parts = split(broadcast(message), '/');
  if (parts.size() != 3) throw Failure("the launcher did not deliver the address of worker 0");
  options.keyring = {parts[0]};
  auto& addresses = options.identity.rendezvous = parse_addresses(parts[2]);
  // Ranks on worker 0's own host try the loopback address first.
  if (parts[1] == host_name()) std::ranges::rotate(addresses, addresses.end() - 1);
}

void derive_rendezvous(GroupOptions& options, const Launcher& launcher) {
  constexpr int kCandidates = 8;
  const PortRange allowed = options.ports.first > 0 ? options.ports : PortRange{20'000, 29'999};
  const int choices = std::max(allowed.last - allowed.first + 2 - kCandidates, 1);
  const int first = allowed.first + static_cast<int>(crc32c(bytes_of(launcher.job)) % choices);
  const int last = std::min(first + kCandidates - 1, allowed.last);
  options.identity.job = launcher.job;
  const std::string host = launcher.name == std::string_view("srun")
                               ? address_of_slurm_node(launcher.first_host)
                               : launcher.first_host;
  for (int port = first; port <= last; ++port) options.identity.rendezvous.push_back({host, port});
  if (options.identity.is_first_worker()) options.listener = listen_on("", {first, last});
}

}  // namespace trainerd::launch
