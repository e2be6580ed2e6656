// MembershipIo is all that the membership protocol can do to the outside world. The runtime and the
// simulator each implement it. No call may block, or call back before it returns.
#pragma once

#include "comm/membership/roster.h"
#include "comm/rpc/channel.h"

namespace trainerd::inline comm {

class MembershipIo {
 public:
  virtual ~MembershipIo() = default;

  // The note may be lost. `to` must have an id, addresses or both.
  virtual void send(const wire::Hello& to, const wire::Note& note) = 0;
  // Connects to the parameter server shard of `server`, and sends `hello` as the first frame.
  virtual SharedChannel connect(const wire::Hello& server, const wire::Hello& hello) = 0;

  // Checks whether the train folder has the job's mark, after writing the mark if `creates_job`.
  // The answer goes to Membership::on_folder_probed.
  virtual void probe_folder(JobId job, bool creates_job) = 0;
  // Offers a change to the folder, which keeps the first one for each generation number. The answer
  // goes to Membership::on_folder_decision.
  virtual void offer(JobId job, Index number, const wire::Change& change) = 0;

  // Returns true only if the death is certain, which takes a process on the same machine.
  virtual bool has_died(const wire::Hello& process) = 0;
  virtual void warn(const std::string& text) = 0;
  // Prints the error that ends the job. This call alone may wait briefly, until the text is out.
  virtual void print_error(const std::string& text) = 0;
};

}  // namespace trainerd::inline comm
