#pragma once

#include "base/error.h"
#include "comm/group/seat.h"

namespace trainerd {

// What trainerd tells a process that it starts.
struct Assignment {
  static constexpr const char* kVariable = "TRAINERD_SEAT";
  static constexpr int kListener = 3;  // Worker 0's descriptor, if `has_listener`.

  Seat seat;
  bool has_listener = false;
  // A daemon's job has one, and may wait long for another host's queue.
  std::string progress_file{};
  // Where members keep their addresses once the job has begun. The first release's daemon gives
  // none, and knows no `Parting`.
  std::string doors_file{};

  static std::optional<Assignment> of_this_process();
  std::string text() const;
};

// How such a process exits when the job goes on without it. Any other status is the job's own.
enum class Parting { wants_restart = 70, failed = 71, done = 72, stopped = 73 };

}  // namespace trainerd
