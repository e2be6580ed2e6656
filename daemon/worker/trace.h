#pragma once

#include "base/file.h"
#include "base/stopwatch.h"

namespace trainerd {

// Where the time of a worker's first steps goes, in the JSON that Chrome and Perfetto show. It does
// nothing until it is started.
class Trace {
 public:
  // Throws BadInput if the file cannot be written.
  void start(const Path& file);
  void begin_step(Index number);
  // Names all the time since the last mark.
  void mark(const char* kind, const std::string& name) {
    if (step_ > 0) add(kind, name, last_mark_);
  }
  void end_step();
  // For a run that is shorter than a trace.
  void finish();

 private:
  void add(const char* kind, const std::string& name, double since);
  void write() const;

  Path file_;
  Stopwatch clock_;
  Index steps_left_ = 0;
  Index step_ = 0;  // That is being traced.
  double step_began_ = 0;
  double last_mark_ = 0;
  std::vector<std::string> events_;
};

}  // namespace trainerd
