// `trainerd resize` adds hosts to a running job, and removes others.

#include <thread>

#include "base/log.h"
#include "base/text.h"
#include "daemon/cluster/job_control.h"
#include "daemon/node/program.h"

namespace trainerd::cluster {
namespace {

using Call = wire::NodeCall;
using Record = wire::JobRecord;

class Resize {
 public:
  Resize(ClusterClient& client, const std::string& id, NodeLinks& links)
      : client_(client), links_(links) {
    spec_.set_id(id);
    for (std::size_t i = 0; i < links.size() && spec_.doors().empty(); ++i) {
      if (is_running(static_cast<int>(i)))
        spec_ = links[i]->ask(node::make_call(Call::INVITE, id)).jobs(0).spec();
    }
    if (spec_.doors().empty()) throw BadInput("job {} is not training now", id);
    while (std::ssize(links) < spec_.shares_size()) {
      links.push_back(
          std::make_unique<NodeLink>(client, target_of(spec_, static_cast<int>(links.size()))));
    }
  }

  void add(const config::HostEntry& host) {
    if (spec_.build() != node::own_build()) {
      throw BadInput("job {} runs another build of trainerd. Add hosts with that one", spec_.id());
    }
    auto link = std::make_unique<NodeLink>(
        client_, NodeLink::Target{host.name, "", spec_.ssh_command(), true});
    const config::JobFlags flags = node::flags_of(spec_);
    wire::Share share = share_for(host, link->describe(flags.interfaces), flags);

    // A host that was in the job before gets its old share, and so its old worker indices.
    const int index = index_of(host.name);
    if (index < spec_.shares_size()) {
      if (is_running(index)) throw BadInput("{} is in job {} already", host.name, spec_.id());
      spec_.mutable_shares(index)->set_addresses(share.addresses());
    } else {
      share.set_is_added(true);
      *spec_.add_shares() = share;
      links_.emplace_back();
    }
    Call call = node::make_call(Call::PREPARE, spec_.id());
    *call.mutable_spec() = spec_;
    call.mutable_spec()->set_own_share(index);
    call.set_order(link->ask(call).jobs(0).order());
    call.set_kind(Call::AMEND);
    for (int other = 0; other < spec_.shares_size(); ++other) {
      if (is_running(other)) links_[other]->ask(call);
    }
    call.set_kind(Call::COMMIT);
    link->ask(call);
    links_[index] = std::move(link);
    log_info(fmt::format("{} joins with {} as soon as it is ready", host.name,
                         count_of(spec_.shares(index).workers(), "worker")));
  }

  void check_removal(const std::vector<config::HostEntry>& hosts, bool adds_others) {
    std::vector<int> indices;
    for (const config::HostEntry& host : hosts) {
      const int index = indices.emplace_back(index_of(host.name));
      if (index == spec_.shares_size())
        throw BadInput("{} is not in job {}", host.name, spec_.id());
      if (!links_[index])
        throw Failure("{} cannot be reached. The job goes on without it", host.name);
    }
    for (int other = 0; other < spec_.shares_size(); ++other) {
      if (std::ranges::count(indices, other) == 0 && is_running(other)) return;
    }
    if (!adds_others)
      throw BadInput("that would leave no host. `trainerd stop` saves and ends the job");
  }

  void remove(const std::vector<config::HostEntry>& hosts) {
    for (const config::HostEntry& host : hosts)
      links_[index_of(host.name)]->ask(node::make_call(Call::LEAVE, spec_.id()));
    for (const config::HostEntry& host : hosts) {
      while (is_running(index_of(host.name)))
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
      log_info(fmt::format("{} has left the job", host.name));
    }
  }

 private:
  int index_of(const std::string& name) const {
    return static_cast<int>(std::ranges::find(spec_.shares(), name, &wire::Share::name) -
                            spec_.shares().begin());
  }

  bool is_running(int index) const {
    if (!links_[index]) return false;
    const wire::NodeAnswer answer = links_[index]->ask(node::make_call(Call::LIST));
    return std::ranges::any_of(answer.jobs(), [&](const Record& job) {
      return job.spec().id() == spec_.id() && job.state() != Record::ENDED;
    });
  }

  ClusterClient& client_;
  NodeLinks& links_;
  wire::JobSpec spec_;
};

}  // namespace

void resize_job(ClusterClient& client, const std::string& id, NodeLinks& links,
                const config::JobCommandConfig& config) {
  Resize resize(client, id, links);
  resize.check_removal(config.removed, !config.added.empty());
  for (const config::HostEntry& host : config.added) resize.add(host);
  resize.remove(config.removed);
}

}  // namespace trainerd::cluster
