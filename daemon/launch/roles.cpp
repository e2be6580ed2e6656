#include "daemon/launch/roles.h"

#include <csignal>
#include <cstring>
#include <thread>

#include "base/file.h"
#include "base/host.h"
#include "base/json.h"
#include "base/log.h"
#include "daemon/launch/signals.h"

namespace trainerd {
namespace {

constexpr const char* kVariable = "TRAINERD_SEAT";
constexpr double kGraceSeconds = 30;  // For the rest to end by themselves, once one has.

}  // namespace

std::optional<Assignment> Assignment::of_this_process() {
  const auto fields = parse_json_object(environment(kVariable).value_or(""));
  if (fields.empty()) return std::nullopt;
  const auto text = [&](const char* name) { return std::get<std::string>(fields.at(name)); };
  const auto number = [&](const char* name) {
    return static_cast<int>(std::get<Index>(fields.at(name)));
  };
  Seat seat{text("job"),
            number("is_ps") != 0,
            number("index"),
            number("workers"),
            number("ps_count"),
            parse_addresses(text("lobby")),
            number("is_by_hand") != 0,
            number("may_serve") != 0};
  if (!text("host").empty()) seat.address = {text("host"), number("port")};
  return Assignment{seat, number("has_listener") != 0, text("progress_file")};
}

// A daemon starts roles of other releases, so fields may be added but none changed.
std::string Assignment::text() const {
  const Address address = seat.address.value_or(Address());
  return json_object({{"job", seat.job},
                      {"is_ps", Index{seat.is_ps}},
                      {"index", Index{seat.index}},
                      {"workers", Index{seat.workers}},
                      {"ps_count", Index{seat.ps_count}},
                      {"lobby", text_of(seat.lobby)},
                      {"is_by_hand", Index{seat.is_by_hand}},
                      {"may_serve", Index{seat.may_serve}},
                      {"host", address.host},
                      {"port", Index{address.port}},
                      {"has_listener", Index{has_listener}},
                      {"progress_file", progress_file}});
}

ExitStatus worse(ExitStatus a, ExitStatus b) {
  for (const ExitStatus status : {ExitStatus::bad_input, ExitStatus::failed, ExitStatus::stopped}) {
    if (a == status || b == status) return status;
  }
  return a == ExitStatus::done && b == ExitStatus::done ? a : ExitStatus::failed;
}

Roles::Roles(const ChildOptions& program, const std::vector<Assignment>& assignments,
             Descriptor listener) {
  for (Assignment assignment : assignments) {
    ChildOptions options = program;
    options.holds_signals = true;
    assignment.has_listener = listener && assignment.seat.is_chief();
    if (assignment.has_listener) options.descriptors[Assignment::kListener] = listener.number();
    options.variables[kVariable] = assignment.text();
    roles_.emplace_back(assignment.seat, options);
  }
}

void Roles::request_stop() {
  for (Role& role : roles_) role.child.signal(SIGUSR1);
}

void Roles::kill() {
  for (Role& role : roles_) role.child.signal(SIGKILL);
}

std::optional<ExitStatus> Roles::poll(const std::function<void(const std::string&)>& tell) {
  if (since_first_end_ && since_first_end_->seconds() > kGraceSeconds) kill();
  bool have_all_ended = true;
  for (Role& role : roles_) {
    const std::optional<int> status = role.child.status();
    have_all_ended = have_all_ended && status;
    if (!status || std::exchange(role.has_ended, true)) continue;
    if (*status < 0) {
      tell(fmt::format("{} on {} was ended by signal {} ({})", role.seat.name(), host_name(),
                       -*status, strsignal(-*status)));
    }
    status_ = worse(status_, *status < 0 ? ExitStatus::failed : static_cast<ExitStatus>(*status));
    if (since_first_end_) continue;
    since_first_end_.emplace();
    if (*status != 0) request_stop();  // They may still be waiting for it to come.
  }
  return have_all_ended ? std::optional(status_) : std::nullopt;
}

ExitStatus run_here(const std::vector<std::string>& words, const std::vector<Seat>& seats,
                    std::map<std::string, std::string> variables, Descriptor listener) {
  ChildOptions program{words, std::move(variables)};
  program.words.insert(program.words.begin(), own_program());
  std::vector<Assignment> assignments(seats.size());
  for (std::size_t i = 0; i < seats.size(); ++i) assignments[i].seat = seats[i];
  Roles roles(program, assignments, std::move(listener));
  for (bool has_asked = false;; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    if (stop_was_requested() && !std::exchange(has_asked, true)) roles.request_stop();
    if (const std::optional<ExitStatus> status = roles.poll(log_warning)) return *status;
  }
}

}  // namespace trainerd
