// Membership is one process's view of who is in the job. It is a state machine with no socket, file
// or clock, so that the simulator can drive it.
//
// Members exchange heartbeats with one of them, the coordinator. When a member falls silent, the
// coordinator polls the rest and proposes the next generation. When the coordinator falls silent,
// the other candidates take over in order. A timeout only decides who proposes. Safety rests on the
// arbiter, which is the train folder or else a quorum, choosing one successor for each generation.
//
// A process that is new or was evicted sends join requests (KNOCK). Worker 0 creates the job once
// every task has asked to join, unless it hears of a job that is already running.
#pragma once

#include "comm/activity.h"
#include "comm/exchange.h"
#include "comm/membership/election.h"
#include "comm/membership/io.h"
#include "comm/membership/pending_joins.h"

namespace trainerd::inline comm {

class Membership {
 public:
  struct Options {
    wire::Hello self;
    int workers = 1;  // A new job needs this many workers and ps.
    int ps_count = 0;
    std::vector<std::string> peer_addresses{};  // Join requests go to these. Worker 0 is first.
    double timeout = 5;           // A member is lost after this many seconds of silence.
    double stall_timeout = 1800;  // This limits the wait for a live worker.
    bool is_elastic = true;       // Otherwise any fault ends the job.
    // The job ran before, and may still be running on hosts that joined it later.
    bool may_have_survivors = false;
    decltype(&majority) quorum = majority;  // The simulator plants a fault through this.
  };

  Membership(Options options, MembershipIo& io);

  // Call this many times per timeout. A long gap is capped, so a suspended process blames nobody.
  void tick(double seconds);
  void receive(const wire::Note& note);
  // The process closed or refused a connection, so it has most likely died.
  void on_connection_lost(ProcessId id);
  void on_folder_probed(JobId job, bool is_there, bool lacks_links = false);
  enum class FolderAnswer { decided, failed, gone };
  void on_folder_decision(JobId job, Index number, FolderAnswer answer, const wire::Change& kept);

  // `blame` names the likely cause of a broken exchange. It and `pause` last until the next
  // generation. Once all workers have paused, the processes that wait to join or leave do so.
  void blame(ProcessId id);
  void pause();
  void retire() { status_.set_wants_out(true); }
  void set_activity(const Activity::Snapshot& activity);
  // Stores the settings that newcomers need, and marks this process as ready to train in `job`.
  void set_join_config(JobId job, std::string text);
  // Ends the job for all members, if this process is one.
  void end(const Ending& ending);

  const wire::Hello& self() const { return options_.self; }
  // Returns the newest generation that this process knows of, or null before the first.
  const SharedRoster& roster() const { return roster_; }
  bool is_member() const { return is_member_; }
  bool coordinates() const { return is_member_ && coordinator_ == self().id(); }
  // Returns how long this process has been outside a generation that is known to work.
  double disconnected_seconds() const { return now_ - last_connected_; }
  bool wants_pause() const { return wants_pause_; }
  const std::string& join_config() const { return join_config_; }
  const std::optional<Ending>& ending() const { return ending_; }
  // Describes whom this process is waiting for, as the end of a sentence.
  std::string waiting_for() const;

 private:
  using Note = wire::Note;
  struct Peer {
    double last_heard = 0;
    bool is_lost = false;
    wire::Status status{};
  };

  // These are in membership.cpp.
  Note note(Note::Kind kind) const;
  void reply(const Note& to, const Note& answer) { io_.send(hello_with_id(to.sender()), answer); }
  void send_to_members(const Roster& roster, const Note& note);
  double heartbeat_seconds() const { return options_.timeout / 10; }
  Peer& peer(ProcessId id) { return peers_[roster_->rank_of(id)]; }
  double silence_of(int rank) const { return now_ - peers_[rank].last_heard; }
  bool heard_coordinator_within(double seconds) const {
    return coordinator_ != 0 && silence_of(roster_->rank_of(coordinator_)) < seconds;
  }
  void on_news(const Note& news);
  void send_news(const Note& behind);
  void on_end(const Note& note);
  void on_coordinator_note(const Note& request);
  void install(SharedRoster roster, const wire::Change* change = nullptr);
  void follow(bool is_due);  // `is_due` says that it is time for a heartbeat.
  void report();
  void check_for_deaths();

  // These are in join_requests.cpp.
  bool knows_live_job() const { return roster_ && now_ - last_news_ < options_.timeout; }
  bool may_create_job() const {
    const bool has_listened = !options_.may_have_survivors || now_ > options_.timeout;
    return !self().is_ps() && self().index() == 0 && !knows_live_job() && has_listened;
  }
  void send_join_requests();
  Note join_request();
  void probe(JobId job, bool creates_job = false);
  void on_join_request(const Note& request);
  void answer_as_creator(const Note& request);
  void refuse(const PendingJoins::Joiner& joiner);
  void create_job_if_complete();

  // These are in coordinator.cpp.
  void take_over();
  void coordinate(bool is_due);
  bool needs_change();
  void send_heartbeats();
  void check_stalls();
  void fail_job(const std::string& reason);
  void open_election();
  void request_votes();
  void on_vote(const Note& vote);
  void advance_election();
  bool stays(int rank) const;  // During an election, only live members that have voted stay.
  bool should_wait(const wire::Change& change);
  wire::Change plan_change(bool as_if_paused = false) const;
  std::optional<int> most_blamed() const;
  void announce(wire::Change change);

  Options options_;
  MembershipIo& io_;
  double now_ = 0;
  double next_heartbeat_ = 0;
  double last_connected_ = 0;
  std::optional<Ending> ending_;
  wire::Status status_;
  std::string join_config_;
  JobId ready_for_ = 0;  // This process is ready to train in that job.

  SharedRoster roster_;
  std::optional<wire::Change> last_change_;
  bool is_member_ = false;
  double installed_at_ = 0;
  std::vector<Peer> peers_;  // They are indexed by rank.
  ProcessId coordinator_ = 0;
  bool wants_pause_ = false;
  Voter voter_;
  Index turn_ = 0;  // This rotates through the peers while the coordinator is silent.

  PendingJoins pending_joins_;
  double last_news_ = 0;
  JobId probing_ = 0;  // The folder is being checked for this job's mark.
  JobId probed_ = 0;
  JobId new_job_;                      // A job that this process creates gets this id.
  std::set<ProcessId> early_joiners_;  // They asked before the new job's folder was marked.
  std::set<JobId> ended_jobs_;         // These jobs have lost their mark in the folder.
  int evictions_ = 0;
  double backoff_until_ = 0;

  // An Attempt is a coordinator's try at getting the next generation chosen.
  struct Attempt {
    Election election;
    double began;
    std::optional<double> ready_since{};
    std::optional<wire::Change> proposal{};
  };
  std::optional<Attempt> attempt_;
  bool has_offered_ = false;
  Index highest_ballot_ = 0;
  int reconnects_ = 0;  // The exchange broke in this many generations in a row, with all alive.
  StallDetector stall_detector_;
};

}  // namespace trainerd::inline comm
