#include "comm/membership/hello.h"

#include "base/host.h"
#include "base/text.h"

namespace trainerd::inline comm {
namespace {

using wire::Hello;

constexpr const char* kProtocol = "protocol 2";

std::uint64_t own_machine() {
  std::error_code ignored;
  return std::hash<std::string>()(
      host_name() + read_text_if_readable("/proc/sys/kernel/random/boot_id").value_or("") +
      std::filesystem::read_symlink("/proc/self/ns/pid", ignored).string());
}

// A worker that is added by hand is given the job's --worker_hosts with its own address appended.
bool is_longer_list(const std::string& a, const std::string& b) {
  return a.starts_with("--worker_hosts ") && (a.starts_with(b + ",") || b.starts_with(a + ","));
}

}  // namespace

Descriptor open_listener(GroupOptions& options) {
  if (options.listener) return std::move(options.listener);
  const TaskIdentity& task = options.identity;
  const bool must_listen = task.serves() || task.is_first_worker();
  const int port = task.address && task.may_serve ? task.address->port : 0;
  const int ports = options.ports.last - options.ports.first + 1;
  const bool are_scarce = options.ports.first > 0 && ports <= task.workers + task.ps_count;
  if (!must_listen && port == 0 && are_scarce) return Descriptor();
  try {
    return listen_on(task.address ? listening_host_for(task.address->host) : "",
                     port > 0 ? PortRange{port, port} : options.ports);
  } catch (const BadInput&) {
    if (must_listen) throw;
    return Descriptor();
  }
}

Hello make_hello(const GroupOptions& options, const Descriptor& listener) {
  const TaskIdentity& task = options.identity;
  Hello own;
  own.set_version(options.version);
  own.set_id(random_id());
  own.set_machine(own_machine());
  own.set_is_ps(task.is_ps);
  own.set_index(task.index);
  own.set_host(host_name());
  own.set_pid(getpid());
  own.set_may_serve(task.may_serve);
  own.set_workers(task.workers);
  own.add_terms(kProtocol);
  for (const std::string& term : options.required_settings) own.add_terms(term);
  own.add_terms(fmt::format("--num_ps {}", task.ps_count));
  own.add_terms(fmt::format("--encrypt_tensors {}", options.encrypts_tensors));
  if (!listener) return own;
  own.set_port(own_end_of(listener.number()).port);
  own.set_addresses(text_of(
      at_port(task.address ? std::vector{task.address->host} : own_addresses(options.interfaces),
              own.port())));
  return own;
}

std::string incompatibility(const Hello& ours, const Hello& theirs) {
  const auto mismatch = [&](std::string_view what, std::string_view own, std::string_view other) {
    return fmt::format("{} has {} '{}', but {} has '{}'", name_of(theirs), what, printable(other),
                       name_of(ours), own);
  };
  if (ours.version() != theirs.version())
    return mismatch("version", ours.version(), theirs.version());
  if (theirs.id() == 0) return mismatch("a release that is", "this one", "earlier");
  bool is_added = false;
  for (int i = 0; i < ours.terms_size(); ++i) {
    const std::string other = i < theirs.terms_size() ? theirs.terms(i) : "";
    const std::string& own = ours.terms(i);
    is_added = is_added || is_longer_list(own, other);
    if (own == other || is_longer_list(own, other)) continue;
    const std::size_t gap = own.find(' ');
    return mismatch(own.substr(0, gap), own.substr(gap + 1), other.substr(other.find(' ') + 1));
  }
  if (is_added || ours.is_ps() || theirs.is_ps() || theirs.workers() == ours.workers()) return "";
  return mismatch("a worker count of", std::to_string(ours.workers()),
                  std::to_string(theirs.workers()));
}

}  // namespace trainerd::inline comm
