#include "daemon/cluster/submit.h"

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/cluster/forwarding.h"
#include "daemon/cluster/hosts.h"
#include "daemon/job/replicas.h"
#include "daemon/node/program.h"

namespace trainerd {
namespace {

using Call = wire::NodeCall;
using Description = wire::NodeAnswer::Description;

constexpr std::size_t kIdLength = 8;

void add_pair(wire::Pair& pair, const std::string& name, const std::string& value) {
  pair.set_name(name);
  pair.set_value(value);
}

wire::JobSpec describe_job(const Settings& given) {
  wire::JobSpec spec;
  spec.set_id(random_token().substr(0, kIdLength));
  spec.set_build(own_build());
  spec.set_token(random_token());
  spec.set_submitted(unix_seconds());
  spec.set_ssh_command(given.text("ssh_command"));
  const Settings flags = forwarded_flags(given);
  for (const auto& [name, value] : flags.values()) add_pair(*spec.add_flags(), name, value);
  for (const auto& [name, value] : forwarded_variables(given))
    add_pair(*spec.add_variables(), name, value);
  return spec;
}

// Two names may lead to one daemon.
void share_out(Client& client, const std::vector<HostEntry>& hosts, SubmittedJob& job) {
  NodeLinks links(hosts.size());
  std::vector<Description> nodes(hosts.size());
  for_all_hosts(std::ssize(hosts), [&](Index i) {
    links[i] = std::make_unique<NodeLink>(
        client, NodeLink::Target{.name = hosts[i].name, .is_for_job = true});
    nodes[i] = links[i]->ask(Call::DESCRIBE).description();
  });
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    HostEntry host = hosts[i];
    if (!links[i]) continue;
    for (std::size_t other = i + 1; other < hosts.size(); ++other) {
      if (nodes[other].instance() != nodes[i].instance()) continue;
      host.slots = std::max(host.slots, 1) + std::max(hosts[other].slots, 1);
      links[other].reset();
    }
    *job.spec.add_shares() = share_for(host, nodes[i], client.given);
    job.links.push_back(std::move(links[i]));
  }
  for (int ps = 0; ps < client.given.integer("num_ps"); ++ps) {
    wire::Share& share = *job.spec.mutable_shares(ps % job.spec.shares_size());
    share.set_ps(share.ps() + 1);
  }
}

// Returns its place in all hosts' queues.
Index prepare(SubmittedJob& job) {
  std::vector<Index> orders(job.links.size());
  const auto prepare_share = [&](Index i) {
    Call call;
    call.set_kind(Call::PREPARE);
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
  Call call;
  call.set_kind(Call::COMMIT);
  call.set_id(job.spec.id());
  call.set_order(order);
  try {
    for_all_hosts(std::ssize(job.links), [&](Index i) { job.links[i]->ask(call); });
  } catch (const Error&) {
    for (const std::unique_ptr<NodeLink>& link : job.links) {
      try {
        link->ask(Call::STOP, call.id());
      } catch (const Error&) {
        continue;
      }
    }
    throw;
  }
}

}  // namespace

wire::Share share_for(const HostEntry& host, const Description& node, const Settings& given) {
  const std::string device = given.text("device");
  const bool uses_gpus = device != "cpu" && node.gpus() > 0;
  const Index fewest_gpus =
      device == "cpu" ? 0 : std::max<Index>(given.integer("num_gpus"), device == "gpu" ? 1 : 0);
  if (fewest_gpus > node.gpus()) {
    throw BadInput("{} has {}, as far as nvidia-smi tells, and the job needs {}", host.name,
                   count_of(node.gpus(), "GPU"), fewest_gpus);
  }
  const int by_default = !uses_gpus ? 1 : node.free_gpus() > 0 ? node.free_gpus() : node.gpus();
  const int asked = host.slots > 0 ? host.slots : local_workers_in(given);
  const auto threads = static_cast<int>(given.integer("num_intra_threads"));
  wire::Share share;
  share.set_name(host.name);
  share.set_addresses(node.addresses());
  share.set_workers(asked > 0 ? asked : by_default);
  share.set_gpus(uses_gpus ? std::min(share.workers(), node.gpus()) : 0);
  share.set_cores(uses_gpus     ? 0
                  : threads > 0 ? std::min(threads * share.workers(), node.cores())
                                : node.cores());
  return share;
}

SubmittedJob submit_job(Client& client) {
  check_job_flags(client.given);
  if (environment("CUDA_VISIBLE_DEVICES") && client.given.text("device") != "cpu") {
    log_warning("$CUDA_VISIBLE_DEVICES does not apply, since the daemons choose free GPUs");
  }
  std::vector<HostEntry> hosts = hosts_in(client.given);
  if (hosts.empty()) hosts.push_back({host_name()});
  SubmittedJob job{describe_job(client.given), {}};
  share_out(client, hosts, job);
  commit(job, prepare(job));

  wire::JobRecord record;
  *record.mutable_spec() = job.spec;
  record.set_state(wire::JobRecord::QUEUED);
  try {
    write_record(submitted_folder() / job.spec.id(), without_secrets(record));
  } catch (const Failure& failure) {
    log_warning(fmt::format("{}. `trainerd status` will need --hosts", failure.what()));
  }
  return job;
}

Path submitted_folder() { return node_folder() / "submitted"; }

}  // namespace trainerd
