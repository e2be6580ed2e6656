// A Group is the trainer's view of an elastic job, whose processes can join, leave and fail. Each
// change starts a new generation, and the group's exchange works within one generation at a time.
#pragma once

#include <functional>
#include <optional>

#include "comm/exchange.h"

namespace trainerd::inline comm {

struct Member {
  bool is_ps = false;
  int index = 0;
  std::string host;
  Index pid = 0;
  bool sees_folder = true;
  bool lacks_links = false;  // It cannot make hard links in the train folder.
};

struct Generation {
  std::uint64_t job = 0;
  Index number = 1;
  Index since = 1;       // This process has been a member without a break since that generation.
  std::string cause{};   // This is "loss", "leave", "join" or "reconnect".
  std::string reason{};  // This describes the change for the log.
  std::vector<Member> members{};  // The workers come first, by rank, and then the ps.
  int first_workers = 1;          // The job started with this many workers.
  std::uint64_t servers = 0;      // This hash changes when other processes hold the shards.
  bool sees_folder = true;        // This process can see the job's train folder.
  bool is_elastic = false;        // The job can go on after a loss.
  bool folder_decides = false;    // The train folder chooses the next generation, and not a vote.
};

class Group {
 public:
  struct JoinConfig {
    std::uint64_t job;
    std::string text;
  };

  virtual ~Group() = default;

  // Enters the newest generation that includes this process, or returns false at the timeout.
  // Throws PeerFailure if the job has ended, and BadInput if the job refuses this process.
  virtual bool enter(double seconds) = 0;
  // Returns the generation that this process entered last.
  virtual const Generation& generation() const = 0;
  virtual bool is_member() const = 0;
  // These say how long this process has been outside a working generation, and whom it waits for.
  virtual double disconnected_seconds() const = 0;
  virtual std::string waiting_for() = 0;

  // Returns the settings that the members sent to this newcomer, until it calls `set_join_config`.
  virtual std::optional<JoinConfig> join_config() const = 0;
  // Declares this process ready to train in that job. It then offers the config to newcomers too.
  virtual void set_join_config(const JoinConfig& join_config) = 0;
  // While `work` runs, the exchange behaves as if this were the only worker.
  virtual void work_alone(const std::function<void()>& work) = 0;

  // Returns true if processes are waiting to join or leave. They do once all workers call `pause`.
  virtual bool wants_pause() const = 0;
  virtual void pause() = 0;
  // Asks the job to let this process leave at the next pause.
  virtual void retire() = 0;
  // Ends the job for all members. A process that is not a member ends only itself.
  virtual void end(const Ending& ending) = 0;

  virtual Index received_bytes() = 0;
};

}  // namespace trainerd::inline comm
