#pragma once

#include "comm/group/roster.h"
#include "comm/rpc/channel.h"

namespace trainerd {

// All that a process's part in a job can do: the real network and disk, or a simulator's. No call
// waits, and none calls back before it returns.
class World {
 public:
  virtual ~World() = default;

  // It may be lost. `to` has an id, or addresses, or both.
  virtual void send(const wire::Hello& to, const wire::Note& note) = 0;
  // To the shard of `server`, with `hello` as the first frame.
  virtual SharedChannel connect(const wire::Hello& server, const wire::Hello& hello) = 0;

  // Whether the train folder has the job's mark, which its founder makes. The answer goes to
  // `Membership::find_folder`.
  virtual void look_for_folder(JobId job, bool founds_it) = 0;
  // Offers a change to the folder, which keeps the first for each number. The answer goes to
  // `Membership::hear_folder`.
  virtual void offer(JobId job, Index number, const wire::Change& change) = 0;

  // For certain, which only a process on the same machine can be.
  virtual bool has_died(const wire::Hello& process) = 0;
  virtual void warn(const std::string& text) = 0;
};

}  // namespace trainerd
