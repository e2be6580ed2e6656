#include "daemon/cluster/resize.h"

#include <thread>

#include "base/log.h"
#include "base/text.h"
#include "daemon/cluster/hosts.h"
#include "daemon/cluster/submit.h"
#include "daemon/node/program.h"

namespace trainerd {
namespace {

using Call = wire::NodeCall;
using Record = wire::JobRecord;

std::vector<HostEntry> hosts_of_flag(const Settings& given, const char* flag) {
  Settings list;
  list.set("hosts", given.text(flag));
  return hosts_in(list);
}

class Resize {
 public:
  Resize(Client& client, const std::string& id, NodeLinks& links) : client_(client), links_(links) {
    spec_.set_id(id);
    for (std::size_t i = 0; i < links.size() && spec_.doors().empty(); ++i) {
      if (is_running(static_cast<int>(i))) spec_ = links[i]->ask(Call::INVITE, id).jobs(0).spec();
    }
    if (spec_.doors().empty()) throw BadInput("job {} is not training now", id);
    while (std::ssize(links) < spec_.shares_size()) {
      links.push_back(
          std::make_unique<NodeLink>(client, target_of(spec_, static_cast<int>(links.size()))));
    }
  }

  void add(const HostEntry& host) {
    if (spec_.build() != own_build()) {
      throw BadInput("job {} runs another build of trainerd. Add hosts with that one", spec_.id());
    }
    auto link = std::make_unique<NodeLink>(
        client_, NodeLink::Target{host.name, "", spec_.ssh_command(), true});
    Settings flags;
    for (const wire::Pair& flag : spec_.flags()) flags.set(flag.name(), flag.value());
    Call describe;
    describe.set_interfaces(flags.text("interface"));
    wire::Share share = share_for(host, link->ask(describe).description(), flags);

    // One that was in the job before gets its seats back.
    const int place = place_of(host.name);
    if (place < spec_.shares_size()) {
      if (is_running(place)) throw BadInput("{} is in job {} already", host.name, spec_.id());
      spec_.mutable_shares(place)->set_addresses(share.addresses());
    } else {
      share.set_is_added(true);
      *spec_.add_shares() = share;
      links_.emplace_back();
    }
    Call call;
    call.set_id(spec_.id());
    *call.mutable_spec() = spec_;
    call.mutable_spec()->set_own_share(place);
    call.set_kind(Call::PREPARE);
    call.set_order(link->ask(call).jobs(0).order());
    call.set_kind(Call::AMEND);
    for (int other = 0; other < spec_.shares_size(); ++other) {
      if (is_running(other)) links_[other]->ask(call);
    }
    call.set_kind(Call::COMMIT);
    link->ask(call);
    links_[place] = std::move(link);
    log_info(fmt::format("{} joins with {} as soon as it is ready", host.name,
                         count_of(spec_.shares(place).workers(), "worker")));
  }

  void check_removal(const std::vector<HostEntry>& hosts, bool adds_others) {
    std::vector<int> places;
    for (const HostEntry& host : hosts) {
      const int place = places.emplace_back(place_of(host.name));
      if (place == spec_.shares_size())
        throw BadInput("{} is not in job {}", host.name, spec_.id());
      if (!links_[place])
        throw Failure("{} cannot be reached. The job goes on without it", host.name);
    }
    for (int other = 0; other < spec_.shares_size(); ++other) {
      if (std::ranges::count(places, other) == 0 && is_running(other)) return;
    }
    if (!adds_others)
      throw BadInput("that would leave no host. `trainerd stop` saves and ends the job");
  }

  void remove(const std::vector<HostEntry>& hosts) {
    for (const HostEntry& host : hosts) links_[place_of(host.name)]->ask(Call::LEAVE, spec_.id());
    for (const HostEntry& host : hosts) {
      while (is_running(place_of(host.name)))
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
      log_info(fmt::format("{} has left the job", host.name));
    }
  }

 private:
  int place_of(const std::string& name) const {
    return static_cast<int>(std::ranges::find(spec_.shares(), name, &wire::Share::name) -
                            spec_.shares().begin());
  }

  bool is_running(int place) const {
    if (!links_[place]) return false;
    const wire::NodeAnswer answer = links_[place]->ask(Call::LIST);
    return std::ranges::any_of(answer.jobs(), [&](const Record& job) {
      return job.spec().id() == spec_.id() && job.state() != Record::ENDED;
    });
  }

  Client& client_;
  NodeLinks& links_;
  wire::JobSpec spec_;
};

}  // namespace

void resize_job(Client& client, const std::string& id, NodeLinks& links) {
  const std::vector<HostEntry> added = hosts_of_flag(client.given, "add");
  const std::vector<HostEntry> removed = hosts_of_flag(client.given, "remove");
  Resize resize(client, id, links);
  resize.check_removal(removed, !added.empty());
  for (const HostEntry& host : added) resize.add(host);
  resize.remove(removed);
}

}  // namespace trainerd
