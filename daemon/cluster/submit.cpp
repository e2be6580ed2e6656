// Submitting takes two rounds. Every host first prepares the job, and only then commits it.

#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/cluster/job_control.h"
#include "daemon/node/program.h"

namespace trainerd::cluster {
namespace {

using Call = wire::NodeCall;
using Description = wire::NodeAnswer::Description;

constexpr std::size_t kIdLength = 8;

void add_pair(wire::Pair& pair, const std::string& name, const std::string& value) {
  pair.set_name(name);
  pair.set_value(value);
}

wire::JobSpec describe_job(const config::RemoteJob& request, const std::string& ssh_command) {
  wire::JobSpec spec;
  spec.set_id(random_token().substr(0, kIdLength));
  spec.set_build(node::own_build());
  spec.set_token(random_token());
  spec.set_submitted(unix_seconds());
  spec.set_ssh_command(ssh_command);
  for (const auto& [name, value] : request.flags) add_pair(*spec.add_flags(), name, value);
  config::NamedValues variables = request.variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string name(text.substr(0, text.find('=')));
    const bool is_for_downloads =
        is_among(name, {"HF_ENDPOINT", "HF_TOKEN", "HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE"}) ||
        is_among(lower_case(name), {"http_proxy", "https_proxy", "all_proxy", "no_proxy"});
    if (name.starts_with("NCCL_") || name == "CUDA_HOME" ||
        (is_for_downloads && request.init_weights.starts_with("hf:"))) {
      variables.emplace(name, text.substr(text.find('=') + 1));
    }
  }
  for (const auto& [name, value] : variables) add_pair(*spec.add_variables(), name, value);
  return spec;
}

// If two names lead to the same daemon, they become one share with the slots of both.
void assign_shares(ClusterClient& client, const std::vector<config::HostEntry>& hosts,
                   const config::JobFlags& flags, SubmittedJob& job) {
  NodeLinks links(hosts.size());
  std::vector<Description> nodes(hosts.size());
  for_all_hosts(std::ssize(hosts), [&](Index i) {
    links[i] = std::make_unique<NodeLink>(
        client, NodeLink::Target{.name = hosts[i].name, .is_for_job = true});
    nodes[i] = links[i]->describe(flags.interfaces);
  });
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    config::HostEntry host = hosts[i];
    if (!links[i]) continue;
    for (std::size_t other = i + 1; other < hosts.size(); ++other) {
      if (nodes[other].instance() != nodes[i].instance()) continue;
      host.slots = std::max(host.slots, 1) + std::max(hosts[other].slots, 1);
      links[other].reset();
    }
    *job.spec.add_shares() = share_for(host, nodes[i], flags);
    job.links.push_back(std::move(links[i]));
  }
  for (int ps = 0; ps < flags.ps_count; ++ps) {
    wire::Share& share = *job.spec.mutable_shares(ps % job.spec.shares_size());
    share.set_ps(share.ps() + 1);
  }
}

// Returns the job's place in the queue, which is the same on all hosts.
Index prepare(SubmittedJob& job) {
  std::vector<Index> orders(job.links.size());
  const auto prepare_share = [&](Index i) {
    Call call = node::make_call(Call::PREPARE);
    *call.mutable_spec() = job.spec;
    call.mutable_spec()->set_own_share(static_cast<int>(i));
    const wire::JobRecord record = job.links[i]->ask(call).jobs(0);
    orders[i] = record.order();
    return record.spec().lobby_port();
  };
  job.spec.set_lobby_port(prepare_share(0));
  for_all_hosts(std::ssize(job.links) - 1, [&](Index i) { prepare_share(i + 1); });
  return *std::max_element(orders.begin(), orders.end());
}

void commit(SubmittedJob& job, Index order) {
  Call call = node::make_call(Call::COMMIT, job.spec.id());
  call.set_order(order);
  try {
    for_all_hosts(std::ssize(job.links), [&](Index i) { job.links[i]->ask(call); });
  } catch (const Error&) {
    for (const std::unique_ptr<NodeLink>& link : job.links) {
      try {
        link->ask(node::make_call(Call::STOP, call.id()));
      } catch (const Error&) {
        continue;  // The first error is the one to report.
      }
    }
    throw;
  }
}

}  // namespace

wire::Share share_for(const config::HostEntry& host, const Description& node,
                      const config::JobFlags& flags) {
  const bool is_on_cpu = flags.device == config::DeviceChoice::cpu;
  const bool uses_gpus = !is_on_cpu && node.gpus() > 0;
  const Index min_gpus = is_on_cpu
                             ? 0
                             : std::max<Index>(flags.gpus.value_or(0),
                                               flags.device == config::DeviceChoice::gpu ? 1 : 0);
  if (min_gpus > node.gpus()) {
    throw BadInput("{} has {} according to nvidia-smi, but the job needs {}", host.name,
                   count_of(node.gpus(), "GPU"), min_gpus);
  }
  const int by_default = !uses_gpus ? 1 : node.free_gpus() > 0 ? node.free_gpus() : node.gpus();
  const int asked = host.slots > 0 ? host.slots : flags.local_workers;
  wire::Share share;
  share.set_name(host.name);
  share.set_addresses(node.addresses());
  share.set_workers(asked > 0 ? asked : by_default);
  share.set_gpus(uses_gpus ? std::min(share.workers(), node.gpus()) : 0);
  share.set_cores(uses_gpus           ? 0
                  : flags.threads > 0 ? std::min(flags.threads * share.workers(), node.cores())
                                      : node.cores());
  return share;
}

SubmittedJob submit_job(ClusterClient& client, const config::RemoteJob& request) {
  if (environment("CUDA_VISIBLE_DEVICES") && request.device != config::DeviceChoice::cpu) {
    log_warning("$CUDA_VISIBLE_DEVICES does not apply, since the daemons choose free GPUs");
  }
  std::vector<config::HostEntry> hosts = client.config.hosts;
  if (hosts.empty()) hosts.push_back({host_name()});
  SubmittedJob job{describe_job(request, client.config.ssh_command), {}};
  assign_shares(client, hosts, request, job);
  commit(job, prepare(job));

  wire::JobRecord record;
  *record.mutable_spec() = job.spec;
  record.set_state(wire::JobRecord::QUEUED);
  try {
    node::write_record(submitted_folder() / job.spec.id(), node::without_secrets(record));
  } catch (const Failure& failure) {
    log_warning(fmt::format("{}. `trainerd status` will need --hosts", failure.what()));
  }
  return job;
}

}  // namespace trainerd::cluster
