// A Cluster is one simulated job: its processes, hosts, network and train folder.
#pragma once

#include <memory>

#include "comm/membership/participant.h"
#include "tests/simulator/history.h"
#include "tests/simulator/network.h"
#include "tests/simulator/scenarios.h"

namespace trainerd::simulated {

class Process;

struct JobShape {
  int workers = 2;
  int ps_count = 0;
  int per_host = 1;
  bool shares_folder = true;
  Index slices = 2;
  Index steps = 30;
  double step_seconds = 1;  // A step computes for about this long.
};

// This is the shared train folder, or the first host's own if none is shared.
struct Folder {
  std::set<JobId> marks;
  std::map<std::pair<JobId, Index>, wire::Change> generations;
  std::pair<JobId, Index> writer;
  State checkpoint;
  double longest_delay = 0.01;
};

class Cluster {
 public:
  Cluster(std::uint64_t seed, const JobShape& job, const RunOptions& run);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster();

  const JobShape shape;
  const RunOptions options;
  VirtualNetwork network;
  Folder folder;
  History history;
  bool is_finished = false;
  std::function<void(const Roster&)> on_commit;
  std::function<void(Process&)> on_install;

  // A slot holds a task's latest process. The ps come first, then the workers, then any added
  // later.
  std::vector<Process*> slots;
  std::vector<std::uint64_t> machines;  // Each host has a machine id, which a reboot changes.
  int host_of(int slot) const { return slot / shape.per_host; }
  Process* with_id(ProcessId id) const { return all_.at(id / kIdStep - 1).get(); }

  void start(int slot);
  void kill(Process& process, bool vanishes);
  void trace(const std::string& line) const;

 private:
  static constexpr ProcessId kIdStep = 1000;  // Worker 0 numbers its jobs from its own id up.

  std::vector<std::unique_ptr<Process>> all_;
};

}  // namespace trainerd::simulated
