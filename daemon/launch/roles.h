#pragma once

#include <functional>
#include <list>

#include "base/child.h"
#include "base/error.h"
#include "base/stopwatch.h"
#include "comm/ps/seat.h"

namespace trainerd {

// What trainerd tells a process that it starts.
struct Assignment {
  static constexpr int kListener = 3;  // Worker 0's descriptor, if `has_listener`.

  Seat seat;
  bool has_listener = false;
  std::string
      progress_file{};  // A daemon's job has one, and may wait long for another host's queue.

  static std::optional<Assignment> of_this_process();
  std::string text() const;
};

// The worse of two ends of a job's processes.
ExitStatus worse(ExitStatus a, ExitStatus b);

// The processes of a job on this host. None outlives this, or the thread that started it.
class Roles {
 public:
  struct Role {
    Role(Seat place, const ChildOptions& options) : seat(std::move(place)), child(options) {}
    Seat seat;
    Child child;
    bool has_ended = false;
  };

  // Worker 0 gets `listener`, if there is one. Throws Failure.
  Roles(const ChildOptions& program, const std::vector<Assignment>& assignments,
        Descriptor listener);

  // They save a checkpoint first.
  void request_stop();
  void kill();
  // Call it often. Nothing until all have ended. `tell` gets a line for each that was killed.
  std::optional<ExitStatus> poll(const std::function<void(const std::string&)>& tell);
  const std::list<Role>& all() const { return roles_; }

 private:
  std::list<Role> roles_;
  ExitStatus status_ = ExitStatus::done;
  std::optional<Stopwatch> since_first_end_;
};

// Runs these seats with the same command line, and waits for them.
ExitStatus run_here(const std::vector<std::string>& words, const std::vector<Seat>& seats,
                    std::map<std::string, std::string> variables, Descriptor listener);

}  // namespace trainerd
