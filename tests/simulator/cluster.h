#pragma once

#include <memory>

#include "comm/group/participant.h"
#include "tests/simulator/history.h"
#include "tests/simulator/wires.h"

namespace trainerd::simulated {

class Process;

struct Shape {
  int workers = 2;
  int ps_count = 0;
  int per_host = 1;
  bool shares_folder = true;
  Index slices = 2;
  Index steps = 30;
  double step_seconds = 1;  // With all its workers.
};

// The train folder, or the first host's.
struct Folder {
  std::set<JobId> marks;
  std::map<std::pair<JobId, Index>, wire::Change> generations;
  std::pair<JobId, Index> writer;
  State checkpoint;
  double longest_delay = 0.01;
};

// One job's processes on simulated hosts.
class Cluster {
 public:
  Cluster(std::uint64_t seed, const Shape& job, bool traces);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster();

  const Shape shape;
  Wires wires;
  Folder folder;
  History history;
  bool is_finished = false;
  std::function<void(const Roster&)> on_commit;
  std::function<void(Process&)> on_install;

  // Places are the ps, the workers, and then any that were added.
  std::vector<Process*> seats;
  std::vector<std::uint64_t> machines;  // Of each host. A reboot gives a new one.
  int host_of(int place) const { return place / shape.per_host; }
  Process* with_id(ProcessId id) const { return all_.at(id / kIdStep - 1).get(); }

  void start(int place);
  void kill(Process& process, bool vanishes);
  void trace(const std::string& line) const;

 private:
  static constexpr ProcessId kIdStep = 1000;  // A founder numbers its jobs from its id on.

  std::vector<std::unique_ptr<Process>> all_;
  bool traces_;
};

}  // namespace trainerd::simulated
