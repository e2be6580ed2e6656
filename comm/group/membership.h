#pragma once

#include "comm/activity.h"
#include "comm/exchange.h"
#include "comm/group/election.h"
#include "comm/group/lobby.h"
#include "comm/group/world.h"

namespace trainerd {

// Who is in a job, as one process sees it. It has no socket, file or clock.
//
// Members trade heartbeats with one of them, the coordinator. When a member falls silent, the
// coordinator polls the rest and proposes the next generation. When the coordinator does, its heirs
// do that in turn. Timeouts only say who tries. That each generation has one successor rests on the
// arbiter alone: the train folder, or else a quorum of the generation.
//
// A process that is no member knocks, whether it is new or was left out. Worker 0 founds a job once
// all seats knock at it and it hears of none that runs.
class Membership {
 public:
  struct Options {
    wire::Hello self;
    int workers = 1;  // To found a job with.
    int ps_count = 0;
    std::vector<std::string> doors{};  // Where to knock, each a list of addresses. Worker 0 first.
    double timeout = 5;
    double patience = 1800;  // With a worker that is alive.
    bool carries_on = true;  // Otherwise any fault ends the job.
    // The job ran before, and may still do so on hosts that it was not founded with.
    bool may_have_survivors = false;
  };

  Membership(Options options, World& world);

  // Call it many times within a timeout. Time in which this process did not run counts for nothing.
  void tick(double seconds);
  void receive(const wire::Note& note);
  // Its connection was closed or refused, so it has most likely died.
  void lose(ProcessId id);
  void find_folder(JobId job, bool is_there);
  enum class FolderAnswer { decided, failed, gone };
  void hear_folder(JobId job, Index number, FolderAnswer answer, const wire::Change& kept);

  // These two hold until the next generation. Once all workers have paused, those that wait to
  // join or to leave do so.
  void blame(ProcessId id);
  void pause();
  void retire() { status_.set_wants_out(true); }
  void set_activity(const Activity::Reading& activity);
  // What a newcomer needs to get ready. Having it means being ready.
  void set_briefing(JobId job, std::string text);
  // Ends the job for all, if this is a member.
  void end(const Ending& ending);

  const wire::Hello& self() const { return options_.self; }
  // The newest that it knows of. Null before the first.
  const SharedRoster& roster() const { return roster_; }
  bool is_member() const { return is_member_; }
  bool coordinates() const { return is_member_ && leader_ == self().id(); }
  // For how long it has been outside any generation that is known to work.
  double adrift_seconds() const { return now_ - last_at_home_; }
  bool wants_pause() const { return wants_pause_; }
  const std::string& briefing() const { return briefing_; }
  const std::optional<Ending>& ending() const { return ending_; }
  // Those that a founder still waits for, or whom anyone else does.
  std::string awaited() const;

 private:
  using Note = wire::Note;
  struct Peer {
    double heard = 0;
    bool is_lost = false;
    wire::Status status{};
  };

  // membership.cpp
  Note note(Note::Kind kind) const;
  void reply(const Note& to, const Note& answer);
  double beat_seconds() const { return options_.timeout / 10; }
  Peer& peer(ProcessId id) { return peers_[roster_->place_of(id)]; }
  double silence_of(ProcessId id) const { return now_ - peers_[roster_->place_of(id)].heard; }
  void hear_news(const Note& news);
  void tell_news(const Note& behind);
  void hear_end(const Note& note);
  void hear_leader(const Note& call);
  void install(SharedRoster roster, const wire::Change* change = nullptr);
  void follow(bool is_due);
  void report();
  void look_for_deaths();

  // knocking.cpp
  bool hears_of_job() const { return roster_ && now_ - last_news_ < options_.timeout; }
  bool may_found() const {
    const bool has_listened = !options_.may_have_survivors || now_ > options_.timeout;
    return !self().is_ps() && self().index() == 0 && !hears_of_job() && has_listened;
  }
  void knock();
  Note own_knock();
  void probe(JobId job, bool founds_it = false);
  void hear_knock(const Note& knock);
  void answer_as_founder(const Note& knock);
  void refuse(const Lobby::Caller& caller);
  void found_if_all_are_there();

  // coordinating.cpp
  void take_over();
  void coordinate(bool is_due);
  bool needs_change();
  void beat();
  void watch_holdups();
  void open_election();
  void canvass();
  void hear_vote(const Note& vote);
  void pursue();
  bool stays(int place) const;
  bool should_wait(const wire::Change& change);
  wire::Change compose(bool as_if_paused = false) const;
  std::optional<int> troublemaker() const;
  void announce(wire::Change change);

  Options options_;
  World& world_;
  double now_ = 0;
  double next_beat_ = 0;
  double last_at_home_ = 0;
  std::optional<Ending> ending_;
  wire::Status status_;
  std::string briefing_;
  JobId ready_for_ = 0;

  SharedRoster roster_;
  std::optional<wire::Change> last_change_;
  bool is_member_ = false;
  double installed_ = 0;
  std::vector<Peer> peers_;  // By place.
  ProcessId leader_ = 0;
  bool wants_pause_ = false;
  Voter voter_;
  Index turn_ = 0;  // Whom to try next, when the coordinator is silent.

  Lobby lobby_;
  double last_news_ = 0;
  JobId probing_ = 0;
  JobId probed_ = 0;
  JobId founding_;
  std::set<ProcessId> early_;  // They knocked before the founder had marked the folder.
  std::set<JobId> over_;       // Jobs whose folder has gone.
  int evictions_ = 0;
  double rests_until_ = 0;

  // Of a coordinator that is changing the generation.
  struct Attempt {
    Election election;
    double began;
    std::optional<double> ready_since{};
    std::optional<wire::Change> proposal{};
  };
  std::optional<Attempt> attempt_;
  bool has_offered_ = false;
  Index highest_ballot_ = 0;
  int quarrels_ = 0;  // Generations in a row whose exchange broke although all were alive.
  HoldupWatch holdups_;
};

}  // namespace trainerd
