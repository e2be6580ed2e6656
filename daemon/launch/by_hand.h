#pragma once

#include "comm/group/seat.h"
#include "daemon/job/settings.h"

namespace trainerd {

// A cluster that --job_name and the lists of hosts, or $TF_CONFIG, spell out.
struct NamedCluster {
  std::string role;  // "worker", "ps", or one that has nothing to do here.
  int index = 0;
  std::vector<Address> workers{};
  std::vector<Address> ps{};

  // Throws BadInput.
  static std::optional<NamedCluster> in_flags(const Settings& given);
  static std::optional<NamedCluster> in_tf_config();

  // Each entry of `workers` stands for that many processes. This is the seat of the first.
  Seat seat(int local_workers) const;
  std::vector<std::string> terms() const;
  // The other tasks, at any of which a job that runs may be found.
  std::vector<std::string> doors(const Seat& own) const;
};

// Whether the train folder shows that this very job has run to its end. It reads no data.
bool has_finished(const Settings& given);

}  // namespace trainerd
