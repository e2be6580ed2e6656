#pragma once

#include <vector>

#include "daemon/job/settings.h"

namespace trainerd {

struct HostEntry {
  std::string name;
  int slots = 0;  // 0 leaves the number of its workers open.

  bool operator==(const HostEntry&) const = default;
};

// From --hosts or --hostfile, as mpirun reads them: "a:2" or "a slots=2", and a name that comes
// twice has two slots. Throws BadInput.
std::vector<HostEntry> hosts_in(const Settings& given);

}  // namespace trainerd
