#pragma once

#include <mutex>

#include "daemon/launch/roles.h"
#include "daemon/node/cards.h"
#include "daemon/node/records.h"

namespace trainerd {

// A host's jobs, from their queue to their end. Any thread may call it, but always the same one
// `advance`, since roles die with the thread that started them.
//
// Jobs start strictly in order. Each host proposes an order past all that it has seen, and the
// client commits the highest. So all hosts have the same order, and no two jobs each hold a host
// that the other waits for.
class NodeJobs {
 public:
  // Takes up the jobs that an earlier daemon left.
  NodeJobs(Path folder, int cores);

  // These throw Error.
  wire::JobRecord prepare(const wire::JobSpec& spec, const std::string& lobby);
  wire::JobRecord commit(const std::string& id, Index order);
  // If the job `has_ended` elsewhere, that `cause` becomes its status here too.
  wire::JobRecord stop(const std::string& id, ExitStatus cause, bool has_ended);
  wire::JobRecord invite(const std::string& id);
  void amend(const wire::JobSpec& spec);
  void leave(const std::string& id);
  void kill(const std::string& id);
  wire::JobRecord find(const std::string& id);
  // If it was only prepared.
  void forget(const std::string& id);

  // The jobs of several hosts that ran when the last daemon died. Each is to be stopped, abandoned
  // or rejoined.
  std::vector<wire::JobSpec> orphans();
  void abandon(const std::string& id);
  void rejoin(const wire::JobSpec& spec);

  std::vector<wire::JobRecord> list();
  Index count_free(const std::vector<NodeCard>& cards);
  bool is_idle();
  Path output_of(const std::string& id) const { return folder_ / id / "output"; }
  Path log_of(const std::string& id) const { return folder_ / id / "log"; }

  // Starts what fits and notes what has ended. Returns the jobs that have ended since the
  // last call, whose other hosts should hear of it.
  std::vector<wire::JobRecord> advance();
  // Running jobs save and end, and no other starts. Returns whether any still runs.
  bool wind_down();

 private:
  struct Job {
    wire::JobRecord record;
    Descriptor listener{};
    std::unique_ptr<Roles> roles{};
  };

  Job& job_called(const std::string& id);
  std::vector<Job*> in_order();
  wire::JobRecord shown(const Job& job) const;
  std::vector<std::string> free_among(const std::vector<NodeCard>& cards) const;
  bool try_to_start(Job& job, const std::optional<std::vector<NodeCard>>& cards);
  void start(Job& job);
  void end(Job& job, Roles::End how, const std::string& error = "");
  Path doors_of(const std::string& id) const { return folder_ / id / "doors"; }
  void tell(const Job& job, const std::string& line) const;
  void save(const Job& job) const;
  void prune();

  Path folder_;
  int cores_;
  std::mutex mutex_;
  std::map<std::string, Job> jobs_;
  Index last_order_ = 0;
  std::vector<wire::JobRecord> ended_;
  bool is_winding_down_ = false;
  bool wants_cards_ = false;
  std::optional<Stopwatch> since_survey_;
};

}  // namespace trainerd
