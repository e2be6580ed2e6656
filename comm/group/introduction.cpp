#include "comm/group/introduction.h"

#include <csignal>

#include "base/host.h"
#include "base/text.h"

namespace trainerd {
namespace {

using wire::Hello;

constexpr const char* kProtocol = "protocol 2";

std::uint64_t own_machine() {
  std::error_code ignored;
  return std::hash<std::string>()(
      host_name() + read_text_if_readable("/proc/sys/kernel/random/boot_id").value_or("") +
      std::filesystem::read_symlink("/proc/self/ns/pid", ignored).string());
}

// A worker that is added by hand has the job's list with itself at the end.
bool is_longer_list(const std::string& a, const std::string& b) {
  return a.starts_with("--worker_hosts ") && (a.starts_with(b + ",") || b.starts_with(a + ","));
}

}  // namespace

Descriptor open_door(GroupOptions& options) {
  if (options.listener) return std::move(options.listener);
  const Seat& seat = options.seat;
  const bool must = seat.serves() || seat.is_founder();
  const int port = seat.address && seat.may_serve ? seat.address->port : 0;
  const int ports = options.ports.last - options.ports.first + 1;
  const bool are_scarce = options.ports.first > 0 && ports <= seat.workers + seat.ps_count;
  if (!must && port == 0 && are_scarce) return Descriptor();
  try {
    return listen_on(seat.address ? listening_host_for(seat.address->host) : "",
                     port > 0 ? PortRange{port, port} : options.ports);
  } catch (const BadInput&) {
    if (must) throw;
    return Descriptor();
  }
}

Hello introduce(const GroupOptions& options, const Descriptor& door) {
  const Seat& seat = options.seat;
  Hello own;
  own.set_version(options.version);
  own.set_id(random_id());
  own.set_machine(own_machine());
  own.set_is_ps(seat.is_ps);
  own.set_index(seat.index);
  own.set_host(host_name());
  own.set_pid(getpid());
  own.set_may_serve(seat.may_serve);
  own.set_workers(seat.workers);
  own.add_terms(kProtocol);
  for (const std::string& term : options.terms) own.add_terms(term);
  own.add_terms(fmt::format("--num_ps {}", seat.ps_count));
  own.add_terms(fmt::format("--encrypt_tensors {}", options.encrypts_tensors));
  if (!door) return own;
  own.set_port(own_end_of(door.number()).port);
  own.set_addresses(text_of(
      at_port(seat.address ? std::vector{seat.address->host} : own_addresses(options.interfaces),
              own.port())));
  return own;
}

std::string difference(const Hello& ours, const Hello& theirs) {
  const auto both = [&](std::string_view what, std::string_view own, std::string_view other) {
    return fmt::format("{} has {} '{}', but {} has '{}'", name_of(theirs), what, printable(other),
                       name_of(ours), own);
  };
  if (ours.version() != theirs.version()) return both("version", ours.version(), theirs.version());
  if (theirs.id() == 0) return both("a release that is", "this one", "earlier");
  bool is_added = false;
  for (int i = 0; i < ours.terms_size(); ++i) {
    const std::string other = i < theirs.terms_size() ? theirs.terms(i) : "";
    const std::string& own = ours.terms(i);
    is_added = is_added || is_longer_list(own, other);
    if (own == other || is_longer_list(own, other)) continue;
    const std::size_t gap = own.find(' ');
    return both(own.substr(0, gap), own.substr(gap + 1), other.substr(other.find(' ') + 1));
  }
  if (is_added || ours.is_ps() || theirs.is_ps() || theirs.workers() == ours.workers()) return "";
  return both("a worker count of", std::to_string(ours.workers()),
              std::to_string(theirs.workers()));
}

bool is_gone_from_this_machine(const Hello& process) {
  return process.pid() > 0 && kill(static_cast<pid_t>(process.pid()), 0) != 0 && errno == ESRCH;
}

}  // namespace trainerd
