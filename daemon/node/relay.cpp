#include <fcntl.h>
#include <poll.h>

#include <array>

#include "base/checksum.h"
#include "base/child.h"
#include "base/host.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "comm/rpc/line.h"
#include "daemon/node/records.h"
#include "daemon/node/serve.h"
#include "daemon/report/console.h"

namespace trainerd {
namespace {

constexpr double kPatienceSeconds = 10;

std::string read_token() {
  const Descriptor input(dup(STDIN_FILENO));
  std::string token;
  for (const Stopwatch waited; !token.ends_with('\n');) {
    const std::optional<std::string> more = read_some(input, 1);
    if (!more || waited.seconds() > kPatienceSeconds) throw Failure("no token has come");
    token += *more;
  }
  return std::string(trim(token));
}

// Later jobs must not inherit what one submitter had set.
std::map<std::string, std::string> lasting_variables() {
  std::map<std::string, std::string> variables;
  for (const char* name : {"HOME", "USER", "PATH", "LD_LIBRARY_PATH", "TMPDIR", "TRAINERD_CACHE",
                           "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"}) {
    if (const std::optional<std::string> value = environment(name)) variables[name] = *value;
  }
  return variables;
}

std::unique_ptr<Child> start_daemon(const std::string& port_range, const Path& log_path) {
  const File log = File::for_rewriting(log_path);
  const File nothing = File::for_reading("/dev/null");
  return std::make_unique<Child>(ChildOptions{
      .words = {own_program(), "serve", "--on_demand", "--port_range=" + port_range},
      .variables = lasting_variables(),
      .descriptors = {{0, nothing.descriptor()}, {1, log.descriptor()}, {2, log.descriptor()}},
      .has_own_session = true,
      .outlives_us = true,
      .has_only_variables = true});
}

// Another may start it at the same moment, and one that is idle may just be leaving.
Descriptor reach_daemon(const std::string& port_range) {
  const Path log = node_folder() / "daemon.log";
  std::unique_ptr<Child> started;
  for (const Stopwatch waited; waited.seconds() < kPatienceSeconds; poll(nullptr, 0, 5)) {
    try {
      if (const std::optional<int> port = local_daemon_port())
        return connect_to({"127.0.0.1", *port}, 1);
    } catch (const Failure&) {
      continue;
    }
    if (!started) started = start_daemon(port_range, log);
    if (started->status() && waited.seconds() > 0.5) break;
  }
  const std::string said(trim(read_text_if_readable(log).value_or("")));
  throw Failure("its daemon does not start: {}", said.substr(said.rfind('\n') + 1));
}

bool pass_on(int from, int to) {
  std::array<char, 1 << 16> bytes{};
  const ssize_t count = read(from, bytes.data(), bytes.size());
  for (ssize_t done = 0, more = 0; done < count; done += more) {
    more = write(to, &bytes[done], count - done);
    if (more < 0) return false;
  }
  return count > 0;
}

}  // namespace

void relay_to_daemon(const std::string& port_range) {
  print_now(fmt::format("\n{}\n", kWantsToken));
  const std::string token = read_token();
  keep_token(node_folder() / "tokens" / short_digest(key_for(token, "name")), token);
  std::error_code ignored;
  std::filesystem::current_path("/", ignored);
  const Descriptor daemon = reach_daemon(port_range);
  fcntl(daemon.number(), F_SETFL, 0);
  print_now(fmt::format("{}\n", kIsReady));

  std::array<pollfd, 2> ends{{{STDIN_FILENO, POLLIN, 0}, {daemon.number(), POLLIN, 0}}};
  while (poll(ends.data(), ends.size(), -1) > 0) {
    if (ends[0].revents != 0 && !pass_on(STDIN_FILENO, daemon.number())) return;
    if (ends[1].revents != 0 && !pass_on(daemon.number(), STDOUT_FILENO)) return;
  }
}

}  // namespace trainerd
