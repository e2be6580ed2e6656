// MembershipRuntime runs a Participant on the real network, disk and clock. It has its own thread,
// so heartbeats continue whatever the process computes or waits for.
#pragma once

#include <condition_variable>
#include <mutex>

#include "base/stopwatch.h"
#include "base/thread_pool.h"
#include "comm/membership/connection_pool.h"
#include "comm/membership/participant.h"

namespace trainerd::inline comm {

class MembershipRuntime final : MembershipIo {
 public:
  // A View is the snapshot of the state that other threads read.
  struct View {
    SharedRoster generation;  // This is null while the process is not a member.
    Exchange::Ticket finished = 0;
    Index answered_calls = 0;
    bool is_broken = false;  // This generation's exchange has failed.
    bool wants_pause = false;
    double disconnected_seconds = 0;
    JobId join_config_job = 0;  // The process has this job's join config.
    std::optional<Ending> ending;
    std::optional<std::string> refusal;
  };

  MembershipRuntime(GroupOptions options, Activity& activity);
  ~MembershipRuntime() override;

  const GroupOptions& options() const { return options_; }
  ProcessId id() const { return own_.id(); }

  // Returns the view once `is_wanted` accepts it, or after `seconds`.
  View await(double seconds, const std::function<bool(const View&)>& is_wanted);
  View view() {
    return await(0, [](const View& /*view*/) { return true; });
  }
  // Both run `work` on the network thread, in the order of the calls. `run` also waits for it.
  void post(std::function<void(Participant&)> work);
  void run(const std::function<void(Participant&)>& work);
  std::string waiting_for();

 private:
  void send(const wire::Hello& to, const wire::Note& note) override;
  SharedChannel connect(const wire::Hello& server, const wire::Hello& hello) override;
  void probe_folder(JobId job, bool creates_job) override;
  void offer(JobId job, Index number, const wire::Change& change) override;
  bool has_died(const wire::Hello& process) override;
  void warn(const std::string& text) override;
  void print_error(const std::string& text) override;

  void start();
  void tick();
  std::optional<wire::Note> refusal_for(const wire::Hello& caller);
  void on_note(const wire::Note& note);
  void on_rendezvous_error(const DialResult& result);
  void save_peers(const Roster& roster);
  void catch_up();
  void publish();

  GroupOptions options_;
  Activity& activity_;
  Descriptor socket_;
  wire::Hello own_;

  std::mutex mutex_;
  std::condition_variable changed_;
  View view_;

  // Only the network thread touches these.
  std::unique_ptr<ConnectionPool> connections_;
  std::unique_ptr<Participant> participant_;
  std::list<std::future<std::function<void()>>> folder_tasks_;  // Each returns its continuation.
  Stopwatch since_start_;
  Stopwatch since_tick_;
  SharedRoster last_generation_;
  JobId unused_mark_ = 0;  // This job was marked in the folder but has not started.
  std::optional<Ending> was_finished_;
  std::optional<std::string> refusal_;
  std::string rendezvous_error_;
  bool has_logged_refusal_ = false;
  bool has_logged_folder_error_ = false;

  ThreadPool folder_thread_{1};
  ThreadPool peers_file_thread_{1};
  Network network_;
  std::shared_ptr<Listener> listener_;
};

}  // namespace trainerd::inline comm
