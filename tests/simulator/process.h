// A Process runs the product's Participant, with the simulated network and folder as its I/O.
#pragma once

#include "tests/simulator/cluster.h"
#include "tests/simulator/trainer.h"

namespace trainerd::simulated {

class Process final : public Endpoint, MembershipIo {
 public:
  static constexpr double kTimeout = 5;

  Process(Cluster& cluster, int own_slot, const wire::Hello& hello);

  const wire::Hello self;
  std::optional<Participant> participant;  // This is empty once the process has died.
  Index note_bytes = 0;                    // This counts both directions.
  bool is_leaving = false;

  void react() override;
  void die();

 private:
  void send(const wire::Hello& to, const wire::Note& note) override;
  SharedChannel connect(const wire::Hello& server, const wire::Hello& hello) override;
  void probe_folder(JobId job, bool creates_job) override;
  void offer(JobId job, Index number, const wire::Change& change) override;
  bool has_died(const wire::Hello& process) override;
  void warn(const std::string& text) override { cluster_.trace(text); }
  void print_error(const std::string& text) override { cluster_.trace(text); }

  void tick();
  void deliver(wire::Note note);
  void admit(wire::Hello hello, SharedChannel channel);
  void report_death(Process& listener, Process& dead);

  Cluster& cluster_;
  VirtualNetwork& network_;
  Trainer trainer_;
  double last_tick_;
  SharedRoster known_;
  std::set<ProcessId> linked_;  // These peers would see its connections close.
};

}  // namespace trainerd::simulated
