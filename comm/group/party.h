#pragma once

#include <condition_variable>
#include <mutex>

#include "base/crew.h"
#include "base/stopwatch.h"
#include "comm/group/participant.h"
#include "comm/group/switchboard.h"

namespace trainerd {

// Runs a Participant on the real network, disk and clock. It has a thread of its own, so heartbeats
// go on whatever the process computes or waits for.
class Party final : World {
 public:
  // What other threads see of it.
  struct View {
    SharedRoster generation;  // Null for an outsider.
    Exchange::Ticket finished = 0;
    Index answered_calls = 0;
    bool is_broken = false;  // That generation's exchange is.
    bool wants_pause = false;
    double adrift_seconds = 0;
    JobId briefed_job = 0;  // Whose briefing it has.
    std::optional<Ending> ending;
    std::optional<std::string> refusal;
  };

  Party(GroupOptions options, Activity& activity);
  Party(const Party&) = delete;
  Party& operator=(const Party&) = delete;
  ~Party() override;

  const GroupOptions& options() const { return options_; }
  ProcessId id() const { return own_.id(); }

  // Once `is_wanted`, or else after `seconds`.
  View await(double seconds, const std::function<bool(const View&)>& is_wanted);
  View view() {
    return await(0, [](const View& /*view*/) { return true; });
  }
  // On its thread, in the order of the calls. `run` waits for that.
  void post(std::function<void(Participant&)> work);
  void run(const std::function<void(Participant&)>& work);
  std::string awaited();

 private:
  void send(const wire::Hello& to, const wire::Note& note) override;
  SharedChannel connect(const wire::Hello& server, const wire::Hello& hello) override;
  void look_for_folder(JobId job, bool founds_it) override;
  void offer(JobId job, Index number, const wire::Change& change) override;
  bool has_died(const wire::Hello& process) override;
  void warn(const std::string& text) override;

  void start();
  void tick();
  std::optional<wire::Note> vet(const wire::Hello& caller);
  void hear(const wire::Note& note);
  void hear_lobby_fault(const CallFault& fault);
  void keep_doors(const Roster& roster);
  void catch_up();
  void publish();

  GroupOptions options_;
  Activity& activity_;
  Descriptor door_;
  wire::Hello own_;

  std::mutex mutex_;
  std::condition_variable changed_;
  View view_;

  // These belong to the network's thread.
  std::unique_ptr<Switchboard> switchboard_;
  std::unique_ptr<Participant> participant_;
  std::list<std::future<std::function<void()>>> errands_;  // Each gives what is to follow it.
  Stopwatch since_start_;
  Stopwatch since_tick_;
  SharedRoster last_generation_;
  JobId unused_mark_ = 0;  // Of a job that it has meant to found.
  std::optional<Ending> was_finished_;
  std::optional<std::string> refusal_;
  std::string lobby_fault_;
  bool has_told_refusal_ = false;
  bool has_told_folder_fault_ = false;

  Crew folder_crew_{1};
  Crew doors_crew_{1};
  Network network_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace trainerd
