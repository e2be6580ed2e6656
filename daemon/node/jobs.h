// NodeJobs holds the jobs of one host, from the queue to their end.
//
// Jobs start strictly in order. Each host proposes a place after all that it has seen, and the
// client commits the highest proposal. So all hosts agree on the order, and two jobs can never each
// hold a host that the other waits for.
#pragma once

#include <mutex>

#include "daemon/launch/role_supervisor.h"
#include "daemon/node/gpus.h"
#include "daemon/node/records.h"

namespace trainerd::node {

// Any thread may call the methods. `advance` must always run on the same thread, because a job's
// processes die with the thread that started them.
class NodeJobs {
 public:
  // Loads the jobs that an earlier daemon left in `folder`.
  NodeJobs(Path folder, int cores);

  // Reserves a place in the queue. `cancel` gives it up, unless the job has been committed.
  wire::JobRecord prepare(const wire::JobSpec& spec, const std::string& rendezvous);
  void cancel(const std::string& id);
  // Carries out a call about one job (see node.proto), and returns that job. Throws Error.
  wire::JobRecord apply(const wire::NodeCall& call);

  // Returns the jobs on several hosts that were running when the last daemon died. The caller must
  // stop, abandon or rejoin each of them.
  std::vector<wire::JobSpec> orphans();
  void abandon(const std::string& id);
  void rejoin(const wire::JobSpec& spec);

  std::vector<wire::JobRecord> list();
  Index count_free(const std::vector<NodeGpu>& gpus);
  bool is_idle();
  Path file_of(const std::string& id, const char* name) const { return folder_ / id / name; }

  // Starts the jobs that fit. Returns the jobs that have ended since the last call.
  std::vector<wire::JobRecord> advance();
  // Makes running jobs save and end, and starts no more. Returns whether any is still running.
  bool shut_down();

 private:
  struct Job {
    wire::JobRecord record;
    Descriptor listener{};
    std::unique_ptr<launch::RoleSupervisor> roles{};  // It is null unless the job is running.
  };

  Job& job_with_id(const std::string& id);
  std::vector<Job*> in_order();
  wire::JobRecord snapshot(const Job& job) const;
  std::vector<std::string> free_among(const std::vector<NodeGpu>& gpus) const;
  void commit(Job& job, Index order);
  void stop(Job& job, const wire::NodeCall& call);
  bool try_to_start(Job& job, const std::optional<std::vector<NodeGpu>>& gpus);
  void start(Job& job);
  void end(Job& job, launch::RoleSupervisor::Outcome outcome, const std::string& error = "");
  void append_to_log(const Job& job, const std::string& line) const;
  void save(const Job& job) const;
  void prune();

  Path folder_;
  int cores_;
  std::mutex mutex_;
  std::map<std::string, Job> jobs_;
  Index last_order_ = 0;
  std::vector<wire::JobRecord> ended_;
  bool is_shutting_down_ = false;
  bool wants_gpus_ = false;
  std::optional<Stopwatch> since_gpu_query_;
};

}  // namespace trainerd::node
