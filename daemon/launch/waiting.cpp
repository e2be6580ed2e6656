#include "daemon/launch/waiting.h"

#include "base/log.h"
#include "base/stopwatch.h"
#include "daemon/launch/signals.h"

namespace trainerd {

ExitStatus status_of(const std::exception& exception) {
  const auto* error = dynamic_cast<const Error*>(&exception);
  return error != nullptr ? error->status() : ExitStatus::failed;
}

void await_generation(Group& group, const Patience& patience,
                      const std::function<void(bool)>& meanwhile) {
  constexpr double kLookSeconds = 2;
  const bool has_worked = group.generation().job != 0;
  const double first_notice = has_worked ? patience.stranded_seconds : 2;
  double next_notice = first_notice;
  for (Stopwatch since_look; !group.enter(0.05);) {
    const double adrift = group.adrift_seconds();
    const bool is_stranded = adrift > patience.stranded_seconds;
    const bool is_outside = !group.is_member();
    if (leave_was_requested()) {
      if (is_outside || is_stranded) throw Departure(ExitStatus::done, "it has left the job");
      group.retire();
    }
    // The job's last word may not have reached it.
    if (adrift > kLookSeconds && since_look.seconds() > kLookSeconds) {
      if (patience.has_finished())
        throw PeerFailure({ExitStatus::done, "this run has finished", true});
      since_look.lap();
    }
    const bool stops = stop_was_requested() && (is_outside || is_stranded);
    meanwhile(is_stranded || adrift > patience.seconds);
    if (stops) throw Departure(ExitStatus::stopped, "stopped while waiting for " + group.awaited());
    if (adrift > patience.seconds) {
      throw Departure(
          ExitStatus::failed,
          fmt::format(
              "gave up after {:.0f} s of waiting for {}. Check that all run, with one token, "
              "and that no firewall is in the way: see --interface and --port_range",
              adrift, group.awaited()));
    }
    if (adrift < first_notice) next_notice = first_notice;
    if (adrift < next_notice) continue;
    log_info("waiting for " + group.awaited());
    next_notice *= 4;
  }
}

}  // namespace trainerd
