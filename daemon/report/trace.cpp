#include "daemon/report/trace.h"

#include <unistd.h>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"

namespace trainerd::report {

void Trace::start(const Path& file) try {
  constexpr Index kSteps = 20;
  file_ = file;
  write();
  steps_left_ = kSteps;
} catch (const Failure& failure) {
  throw BadInput("--trace_file: {}", failure.what());
}

void Trace::begin_step(Index number) {
  if (steps_left_ == 0) return;
  step_ = number;
  step_began_ = last_mark_ = clock_.seconds();
}

void Trace::end_step() {
  if (step_ == 0) return;
  add("step", fmt::format("step {}", std::exchange(step_, 0)), step_began_);
  if (--steps_left_ == 0) finish();
}

void Trace::finish() try {
  steps_left_ = 0;
  if (!events_.empty()) write();
  events_ = {};
} catch (const Failure& failure) {
  log_warning(fmt::format("there is no trace: {}", failure.what()));
}

void Trace::add(const char* kind, const std::string& name, double since) {
  constexpr std::size_t kMaxEvents = 200'000;
  last_mark_ = clock_.seconds();
  if (events_.size() == kMaxEvents) return;
  // Times are whole microseconds, so that rounding cannot push a span out of its step.
  const auto micros = [](double seconds) { return static_cast<Index>(seconds * 1e6); };
  events_.push_back(json_object({{"name", name},
                                 {"cat", kind},
                                 {"ph", "X"},
                                 {"ts", micros(since)},
                                 {"dur", micros(last_mark_) - micros(since)},
                                 {"pid", Index{getpid()}},
                                 {"tid", Index{0}}}));
}

void Trace::write() const {
  write_atomically(file_, fmt::format("{{\"traceEvents\": [\n{}\n]}}\n", join(events_, ",\n")));
}

}  // namespace trainerd::report
