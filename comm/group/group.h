#pragma once

#include <functional>
#include <optional>

#include "comm/exchange.h"

namespace trainerd {

struct Member {
  bool is_ps = false;
  int index = 0;
  std::string host;
  Index pid = 0;
};

struct Generation {
  std::uint64_t job = 0;
  Index number = 1;
  Index since = 1;  // This process has been in every one from there on.
  std::string cause{};
  std::string reason{};
  std::vector<Member> members{};  // The workers by rank, and then the ps.
  int first_workers = 1;
  std::uint64_t servers = 0;  // The same as long as the same processes hold the shards.
  bool sees_folder = true;    // This process does.
};

// A job whose processes come and go. Its exchange works within one generation at a time.
class Group {
 public:
  struct Briefing {
    std::uint64_t job;
    std::string text;
  };

  virtual ~Group() = default;

  // Moves on to the newest generation that has this process. False if none comes in time. Throws
  // PeerFailure if the job has ended, and BadInput if it refuses this process.
  virtual bool enter(double seconds) = 0;
  // The one that it last entered.
  virtual const Generation& generation() const = 0;
  virtual bool is_member() const = 0;
  // For how long it has been outside any generation that works, and whom it waits for.
  virtual double adrift_seconds() const = 0;
  virtual std::string awaited() = 0;

  // What the members say that a newcomer needs, until it has set its own.
  virtual std::optional<Briefing> briefing() const = 0;
  // This process is ready for that job's steps.
  virtual void set_briefing(const Briefing& briefing) = 0;
  // Within `work`, the exchange is that of a lone worker.
  virtual void work_alone(const std::function<void()>& work) = 0;

  // Processes wait to join or to leave. They do once all workers have paused.
  virtual bool wants_pause() const = 0;
  virtual void pause() = 0;
  // Asks to be left out of the job.
  virtual void retire() = 0;
  // Ends the job for all. An outsider ends nothing.
  virtual void end(const Ending& ending) = 0;

  virtual Index received_bytes() = 0;
};

}  // namespace trainerd
