#pragma once

#include <chrono>
#include <string>

#include "base/index.h"

namespace trainerd {

// How far a long task is, on standard error: a bar on a terminal, and else a line now and then. A
// quick task shows nothing.
class Progress {
 public:
  Progress(std::string task, Index total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void show(Index done);
  // Makes way for other output, until the next `show`.
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  std::string task_;
  Index total_;
  bool is_terminal_;
  bool is_drawn_ = false;
  Clock::time_point began_ = Clock::now();
  Clock::time_point shown_ = began_;
};

}  // namespace trainerd
