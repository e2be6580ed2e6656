#include "daemon/launch/role_supervisor.h"

#include <sys/mman.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/launch/processes.h"
#include "daemon/launch/signals.h"

namespace trainerd::launch {
namespace {

// The roles get at least this long to exit by themselves. After a finished job they have nothing to
// save.
constexpr double kGraceSeconds = 30;
constexpr double kGraceSecondsIfDone = 5;

constexpr double kMinBackoffSeconds = 0.1;
constexpr double kMaxBackoffSeconds = 30;
constexpr double kStableSeconds = 20;  // A role that has run this long gets its backoff reset.

bool is_suspended(pid_t process) {
  const std::string status = read_text_if_readable(proc(process, "status")).value_or("");
  return status.find("\nState:\tT") != std::string::npos;
}

// Such a role has a deadline of its own.
bool is_only_printing(pid_t process) {
  return trim(read_text_if_readable(proc(process, "comm")).value_or("")) ==
         RoleAssignment::kNameWhilePrinting;
}

}  // namespace

ExitStatus worse(ExitStatus a, ExitStatus b) {
  for (const ExitStatus status : {ExitStatus::bad_input, ExitStatus::failed, ExitStatus::stopped}) {
    if (a == status || b == status) return status;
  }
  return a == ExitStatus::done && b == ExitStatus::done ? a : ExitStatus::failed;
}

RoleSupervisor::RoleSupervisor(ChildOptions program, std::vector<File> files,
                               const std::vector<RoleAssignment>& assignments, Descriptor listener,
                               Index max_restarts, double peer_timeout_seconds)
    : program_(std::move(program)),
      files_(std::move(files)),
      listener_(std::move(listener)),
      max_restarts_(max_restarts),
      peer_timeout_seconds_(peer_timeout_seconds) {
  for (const RoleAssignment& assignment : assignments) start(roles_.emplace_back(Role{assignment}));
}

// The supervisor keeps the listener open, so that a restarted worker 0 has the same address.
void RoleSupervisor::start(Role& role) {
  ChildOptions options = program_;
  RoleAssignment& assignment = role.assignment;
  options.blocks_signals = true;
  assignment.has_listener = listener_ && assignment.identity.is_first_worker();
  if (assignment.has_listener) options.descriptors[RoleAssignment::kListener] = listener_.number();
  options.variables[RoleAssignment::kVariable] = assignment.encode();
  role.child = std::make_unique<Child>(options);
  role.since_change.lap();
}

void RoleSupervisor::signal_all(int number) {
  may_restart_ = false;
  for (Role& role : roles_) {
    if (role.child) role.child->signal(number);
  }
}

void RoleSupervisor::request_stop() { signal_all(SIGUSR1); }
void RoleSupervisor::retire() { signal_all(leave_signal()); }
void RoleSupervisor::kill() { signal_all(SIGKILL); }

void RoleSupervisor::end_job(ExitStatus status) {
  if (!job_status_) {
    since_job_end_.lap();
    status == ExitStatus::done ? retire() : request_stop();
  }
  job_status_ = worse(job_status_.value_or(status), status);
}

std::optional<RoleSupervisor::Outcome> RoleSupervisor::poll(const Warn& warn) {
  const double grace = job_status_ == ExitStatus::done ? kGraceSecondsIfDone : kGraceSeconds;
  const bool is_overdue = since_job_end_.seconds() > std::max(grace, peer_timeout_seconds_);
  for (Role& role : roles_) {
    if (role.child) {
      const pid_t process = role.child->pid();
      if (job_status_ && (is_suspended(process) || (is_overdue && !is_only_printing(process))))
        role.child->signal(SIGKILL);
      if (const std::optional<int> status = role.child->status()) handle_exit(role, *status, warn);
    } else if (!role.has_ended && !may_restart_) {
      role.has_ended = true;
      leave_status_ = ExitStatus::failed;
    } else if (!role.has_ended && role.since_change.seconds() >= role.backoff_seconds) {
      try {
        start(role);
      } catch (const Failure& failure) {
        warn(failure.what());
        handle_exit(role, static_cast<int>(RoleExitCode::wants_restart), warn);
      }
    }
  }
  if (!std::ranges::all_of(roles_, &Role::has_ended)) return std::nullopt;
  return Outcome{job_status_.value_or(leave_status_), !job_status_};
}

void RoleSupervisor::handle_exit(Role& role, int status, const Warn& warn) {
  role.child.reset();
  const TaskIdentity& identity = role.assignment.identity;
  const auto code = static_cast<RoleExitCode>(status);
  const bool has_died = status < 0 || code == RoleExitCode::wants_restart;
  const bool will_restart = has_died && may_restart_ && role.restarts++ < max_restarts_;
  role.has_ended = !will_restart;
  const bool was_stable = role.since_change.lap() > kStableSeconds;
  role.backoff_seconds =
      std::clamp(was_stable ? 0 : 2 * role.backoff_seconds, kMinBackoffSeconds, kMaxBackoffSeconds);
  if (has_died) {
    std::string text = fmt::format("{} on {} ", identity.name(), host_name());
    text += status < 0 ? fmt::format("was ended by signal {} ({})", -status, strsignal(-status))
                       : "has failed";
    if (will_restart) {
      text += fmt::format(". Starting it again in {:g} s", role.backoff_seconds);
    } else if (may_restart_) {
      text +=
          fmt::format(". It has had the {} of --max_restarts", count_of(max_restarts_, "restart"));
    }
    warn(text);
  }
  const bool are_all_here = std::ssize(roles_) == identity.workers + identity.ps_count &&
                            role.assignment.progress_file.empty();
  // With no process left, the job would have to start again, and that needs every role.
  if (will_restart && are_all_here && std::ranges::any_of(roles_, &Role::has_ended) &&
      std::ranges::none_of(roles_, [](const Role& other) { return other.child != nullptr; })) {
    warn(
        "no process of the job is left, and not all can start again. Run the command again to "
        "resume");
    return end_job(ExitStatus::failed);
  }
  if (will_restart) return;
  if (!has_died && (code < RoleExitCode::failed || code > RoleExitCode::stopped))
    return end_job(static_cast<ExitStatus>(status));
  if (code != RoleExitCode::done)
    leave_status_ = worse(leave_status_,
                          code == RoleExitCode::stopped ? ExitStatus::stopped : ExitStatus::failed);
  // A role that was outside the job when it got a stop signal could not pass that on.
  if (code == RoleExitCode::stopped && are_all_here) request_stop();
  if (!has_died || job_status_) return;
  // The others would wait in vain for a job that cannot begin, or that has no worker left.
  const bool has_worker = std::ranges::any_of(roles_, [](const Role& other) {
    return !other.has_ended && !other.assignment.identity.is_ps;
  });
  if (!role.assignment.has_job_begun() || (are_all_here && !has_worker))
    end_job(ExitStatus::failed);
}

ExitStatus run_children(const config::LaunchConfig& config, const std::vector<TaskIdentity>& tasks,
                        std::map<std::string, std::string> variables, Descriptor listener) {
  const Descriptor peers(memfd_create("peers", MFD_CLOEXEC));
  const std::string peers_file = fmt::format("/proc/{}/fd/{}", getpid(), peers.number());
  ChildOptions program{config.given.as_words(), std::move(variables)};
  program.words.insert(program.words.begin(), own_program());
  program.is_own_program = true;
  std::vector<RoleAssignment> assignments(tasks.size(), {.identity = {}, .peers_file = peers_file});
  for (std::size_t i = 0; i < tasks.size(); ++i) assignments[i].identity = tasks[i];
  RoleSupervisor supervisor(program, {}, assignments, std::move(listener), config.max_restarts,
                            config.peer_timeout_seconds.value_or(0));
  for (bool has_asked = false;; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    if (stop_was_requested() && !std::exchange(has_asked, true)) supervisor.request_stop();
    if (const auto outcome = supervisor.poll(log_warning)) return outcome->status;
  }
}

}  // namespace trainerd::launch
