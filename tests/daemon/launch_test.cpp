#include "daemon/config/cluster_config.h"
#include "daemon/launch/group_options.h"
#include "daemon/launch/named_cluster.h"
#include "daemon/launch/slurm.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace trainerd {
namespace {

using Hosts = std::vector<config::HostEntry>;

Hosts hosts_of(const char* flag, const std::string& value) {
  config::Settings given;
  given.set(flag, value);
  return config::hosts_in(given);
}

}  // namespace

TEST_CASE("hosts and hostfiles read as mpirun reads them") {
  const Hosts expected{{"a", 2}, {"me@b", 4}, {"fd00::1", 0}, {"fd00::2", 3}};
  CHECK(hosts_of("hosts", "a, me@b:4,a,fd00::1,[fd00::2]:3,") == expected);
  const Scratch scratch;
  const char* text =
      "\xEF\xBB\xBF# Ours\r\na\r\nme@b\tSlots = 4 max_slots=8 # big\r\n\r\na\nfd00::1\n[fd00::2]:3";
  CHECK(hosts_of("hostfile", scratch.write("hosts", text)) == expected);
  CHECK_SAYS(message_of([&] { hosts_of("hostfile", scratch.write("hosts", "a\nb slots=0")); }),
             "line 2");
  CHECK_SAYS(message_of([&] { hosts_of("hosts", "a;reboot"); }), "is not a valid host name");
}

TEST_CASE("a finished run counts only for flags that ask for the same result and length") {
  const auto is_same_run = [](const char* flags) {
    const config::Settings saved = config::Settings::decode("model=lenet num_epochs=2 seed=3");
    return config::LaunchConfig::from(config::Settings::decode(flags)).asks_for_same_run(saved);
  };
  CHECK(is_same_run("model=lenet num_epochs=2 display_every=7"));
  CHECK(!is_same_run("model=lenet num_epochs=3"));
  CHECK(!is_same_run("model=lenet seed=4"));
  CHECK(!is_same_run("model=lenet eval=true"));
}

TEST_CASE("a task of a named cluster knows its index and the other tasks") {
  const config::LaunchConfig config = config::LaunchConfig::from(config::Settings::decode(
      "job_name=worker task_index=2 worker_hosts=a:1,b:1,b:2 ps_hosts=c:1 local_workers=2"));
  const launch::NamedCluster cluster = launch::NamedCluster::find(config, "").value();
  GroupOptions options = launch::group_options(cluster.identity(config.local_workers), config);
  cluster.add_peers_to(options);
  CHECK(options.identity.index == 4);
  CHECK(options.identity.workers == 6);
  CHECK(options.identity.local_index == 2);
  CHECK(options.peer_addresses == std::vector<std::string>{"b:1", "c:1"});
}

TEST_CASE("the first host of a SLURM node list") {
  CHECK(launch::first_in_slurm_list("a[08-10,15],b") == "a08");
  CHECK(launch::first_in_slurm_list("r[0,1]n[1]-ib") == "r0n1-ib");
  CHECK(launch::first_in_slurm_list("gpu-1,gpu-2") == "gpu-1");
}

}  // namespace trainerd
