#include "daemon/cluster/hosts.h"
#include "daemon/launch/launcher.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace trainerd {
namespace {

using Hosts = std::vector<HostEntry>;

Hosts hosts_of(const char* flag, const std::string& value) {
  Settings given;
  given.set(flag, value);
  return hosts_in(given);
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
  CHECK_SAYS(message_of([&] { hosts_of("hosts", "a;reboot"); }), "is no host's name");
}

TEST_CASE("the first host of a SLURM node list") {
  CHECK(first_in_slurm_list("a[08-10,15],b") == "a08");
  CHECK(first_in_slurm_list("r[0,1]n[1]-ib") == "r0n1-ib");
  CHECK(first_in_slurm_list("gpu-1,gpu-2") == "gpu-1");
}

}  // namespace trainerd
