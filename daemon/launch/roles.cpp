#include "daemon/launch/roles.h"

#include <sys/mman.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/launch/signals.h"

namespace trainerd {
namespace {

// For the rest to end by themselves. After a job that is done they have nothing to save.
constexpr double kGraceSeconds = 30;
constexpr double kGraceSecondsIfDone = 5;

constexpr double kShortestPause = 0.1;
constexpr double kLongestPause = 30;
constexpr double kSoundLifeSeconds = 20;  // After which the pause starts short again.

ExitStatus status_of(Parting parting) {
  return parting == Parting::done      ? ExitStatus::done
         : parting == Parting::stopped ? ExitStatus::stopped
                                       : ExitStatus::failed;
}

bool is_suspended(pid_t process) {
  const std::string status =
      read_text_if_readable(fmt::format("/proc/{}/status", process)).value_or("");
  return status.find("\nState:\tT") != std::string::npos;
}

}  // namespace

ExitStatus worse(ExitStatus a, ExitStatus b) {
  for (const ExitStatus status : {ExitStatus::bad_input, ExitStatus::failed, ExitStatus::stopped}) {
    if (a == status || b == status) return status;
  }
  return a == ExitStatus::done && b == ExitStatus::done ? a : ExitStatus::failed;
}

Roles::Roles(ChildOptions program, std::vector<File> files,
             const std::vector<Assignment>& assignments, Descriptor listener, Index most_restarts)
    : program_(std::move(program)),
      files_(std::move(files)),
      listener_(std::move(listener)),
      most_restarts_(most_restarts) {
  for (const Assignment& assignment : assignments) start(roles_.emplace_back(Role{assignment}));
}

// The listener stays open here, so that worker 0 comes back where the others look for it.
void Roles::start(Role& role) {
  ChildOptions options = program_;
  Assignment& assignment = role.assignment;
  options.holds_signals = true;
  assignment.has_listener = listener_ && assignment.seat.is_founder();
  if (assignment.has_listener) options.descriptors[Assignment::kListener] = listener_.number();
  options.variables[Assignment::kVariable] = assignment.text();
  role.child = std::make_unique<Child>(options);
  role.since_change.lap();
}

void Roles::signal_all(int number) {
  may_restart_ = false;
  for (Role& role : roles_) {
    if (role.child) role.child->signal(number);
  }
}

void Roles::request_stop() { signal_all(SIGUSR1); }
void Roles::retire() { signal_all(leave_signal()); }
void Roles::kill() { signal_all(SIGKILL); }

void Roles::wind_up(ExitStatus status) {
  if (!verdict_) {
    since_verdict_.lap();
    status == ExitStatus::done ? retire() : request_stop();
  }
  verdict_ = worse(verdict_.value_or(status), status);
}

std::optional<Roles::End> Roles::poll(const Tell& tell) {
  const double grace = verdict_ == ExitStatus::done ? kGraceSecondsIfDone : kGraceSeconds;
  if (verdict_ && since_verdict_.seconds() > grace) kill();
  for (Role& role : roles_) {
    if (role.child) {
      if (verdict_ && is_suspended(role.child->pid())) role.child->signal(SIGKILL);
      if (const std::optional<int> status = role.child->status()) bury(role, *status, tell);
    } else if (!role.has_ended && !may_restart_) {
      role.has_ended = true;
      parting_ = ExitStatus::failed;
    } else if (!role.has_ended && role.since_change.seconds() >= role.pause_seconds) {
      try {
        start(role);
      } catch (const Failure& failure) {
        tell(failure.what());
        bury(role, static_cast<int>(Parting::wants_restart), tell);
      }
    }
  }
  if (!std::ranges::all_of(roles_, &Role::has_ended)) return std::nullopt;
  return End{verdict_.value_or(parting_), !verdict_};
}

void Roles::bury(Role& role, int status, const Tell& tell) {
  role.child.reset();
  const Seat& seat = role.assignment.seat;
  const auto parting = static_cast<Parting>(status);
  const bool has_died = status < 0 || parting == Parting::wants_restart;
  const bool comes_back = has_died && may_restart_ && role.restarts++ < most_restarts_;
  role.has_ended = !comes_back;
  const bool was_sound = role.since_change.lap() > kSoundLifeSeconds;
  role.pause_seconds =
      std::clamp(was_sound ? 0 : 2 * role.pause_seconds, kShortestPause, kLongestPause);
  if (has_died) {
    tell(fmt::format("{} on {} {}{}", seat.name(), host_name(),
                     status < 0
                         ? fmt::format("was ended by signal {} ({})", -status, strsignal(-status))
                         : "has failed",
                     comes_back ? fmt::format(". Starting it again in {:g} s", role.pause_seconds)
                     : may_restart_ ? fmt::format(". It has had the {} of --max_restarts",
                                                  count_of(most_restarts_, "restart"))
                                    : ""));
  }
  const bool are_all_here =
      std::ssize(roles_) == seat.workers + seat.ps_count && role.assignment.progress_file.empty();
  // With no process left the job must begin anew, which takes them all.
  if (comes_back && are_all_here && std::ranges::any_of(roles_, &Role::has_ended) &&
      std::ranges::none_of(roles_, [](const Role& one) { return one.child != nullptr; })) {
    tell("no process of the job is left, and not all can start again. The same command resumes");
    return wind_up(ExitStatus::failed);
  }
  if (comes_back) return;
  if (!has_died && (parting < Parting::failed || parting > Parting::stopped)) {
    return wind_up(static_cast<ExitStatus>(status));
  }
  parting_ = worse(parting_, status_of(parting));
  // The others would wait in vain for a job that cannot begin, or that has no worker left.
  const bool has_begun = !read_text_if_readable(role.assignment.doors_file).value_or("").empty();
  const bool has_worker = std::ranges::any_of(
      roles_, [](const Role& one) { return !one.has_ended && !one.assignment.seat.is_ps; });
  if (has_died && !verdict_ && (!has_begun || (are_all_here && !has_worker))) {
    wind_up(ExitStatus::failed);
  }
}

ExitStatus run_here(const std::vector<std::string>& words, const std::vector<Seat>& seats,
                    std::map<std::string, std::string> variables, Descriptor listener,
                    Index most_restarts) {
  const Descriptor doors(memfd_create("doors", MFD_CLOEXEC));
  const std::string doors_file = fmt::format("/proc/{}/fd/{}", getpid(), doors.number());
  ChildOptions program{words, std::move(variables)};
  program.words.insert(program.words.begin(), own_program());
  std::vector<Assignment> assignments;
  assignments.reserve(seats.size());
  for (const Seat& seat : seats) assignments.push_back({.seat = seat, .doors_file = doors_file});
  Roles roles(program, {}, assignments, std::move(listener), most_restarts);
  for (bool has_asked = false;; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    if (stop_was_requested() && !std::exchange(has_asked, true)) roles.request_stop();
    if (const std::optional<Roles::End> end = roles.poll(log_warning)) return end->status;
  }
}

}  // namespace trainerd
