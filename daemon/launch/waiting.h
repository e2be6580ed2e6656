#pragma once

#include "comm/group/group.h"

namespace trainerd {

// This process ends, but its job need not.
class Departure : public Error {
 public:
  Departure(ExitStatus status, const std::string& message, bool may_help_to_restart = false)
      : Error(status, message), wants_restart(may_help_to_restart) {}
  bool wants_restart;
};

ExitStatus status_of(const std::exception& exception);

struct Patience {
  double seconds;
  double stranded_seconds;             // After this long, it is no ordinary change of generation.
  std::function<bool()> has_finished;  // By the train folder.
};

// Returns once the group has entered a generation. `meanwhile` is called now and then, with whether
// the process is stranded. Throws Departure if it gives up, and PeerFailure if the job has ended.
void await_generation(Group& group, const Patience& patience,
                      const std::function<void(bool)>& meanwhile);

}  // namespace trainerd
