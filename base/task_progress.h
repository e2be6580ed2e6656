// TaskProgress shows how far a long task has come, on standard error. A terminal gets a progress
// bar and a log file gets an occasional line. A task that ends quickly shows nothing.
#pragma once

#include <string>

#include "base/index.h"
#include "base/stopwatch.h"

namespace trainerd {

class TaskProgress {
 public:
  TaskProgress(std::string_view task, Index total);
  TaskProgress(const TaskProgress&) = delete;
  TaskProgress& operator=(const TaskProgress&) = delete;
  ~TaskProgress() { clear(); }

  void show(Index done);
  // Erases the bar until the next `show`, so that other output can use the line.
  void clear();

 private:
  std::string task_;
  Index total_;
  bool is_terminal_;
  bool is_drawn_ = false;
  Stopwatch since_start_;
  Stopwatch since_shown_;
};

}  // namespace trainerd
