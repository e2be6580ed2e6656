// This header has Trace, which records a worker's first steps for --trace_file, in the JSON that
// Chrome and Perfetto show. A Trace does nothing until it is started.
#pragma once

#include "base/file.h"
#include "base/stopwatch.h"

namespace trainerd::report {

class Trace {
 public:
  // Throws BadInput if the file cannot be written.
  void start(const Path& file);
  void begin_step(Index number);
  // Records the time since the last mark as one span with this name.
  void mark(const char* kind, const std::string& name) {
    if (step_ > 0) add(kind, name, last_mark_);
  }
  void end_step();
  // Writes the file early, for a run that has fewer steps than a trace holds.
  void finish();

 private:
  void add(const char* kind, const std::string& name, double since);
  void write() const;

  Path file_;
  Stopwatch clock_;
  Index steps_left_ = 0;
  Index step_ = 0;  // This step is being traced, or none if it is 0.
  double step_began_ = 0;
  double last_mark_ = 0;
  std::vector<std::string> events_;
};

}  // namespace trainerd::report
