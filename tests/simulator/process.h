#pragma once

#include "tests/simulator/cluster.h"
#include "tests/simulator/trainer.h"

namespace trainerd::simulated {

// The product's Participant, in a simulated world.
class Process final : public Endpoint, World {
 public:
  static constexpr double kTimeout = 5;

  Process(Cluster& cluster, int seat, const wire::Hello& hello);

  const wire::Hello self;
  std::optional<Participant> participant;  // Until it dies.
  Index note_bytes = 0;                    // Sent and received.
  bool is_leaving = false;

  void react() override;
  void die();

 private:
  void send(const wire::Hello& to, const wire::Note& note) override;
  SharedChannel connect(const wire::Hello& server, const wire::Hello& hello) override;
  void look_for_folder(JobId job, bool founds_it) override;
  void offer(JobId job, Index number, const wire::Change& change) override;
  bool has_died(const wire::Hello& process) override;
  void warn(const std::string& text) override { cluster_.trace(text); }

  void tick();
  void hear_of_death(Process& listener, Process& dead);

  Cluster& cluster_;
  Wires& wires_;
  Trainer trainer_;
  double last_tick_;
  SharedRoster known_;
  std::set<ProcessId> linked_;  // They would see its connections close.
};

}  // namespace trainerd::simulated
