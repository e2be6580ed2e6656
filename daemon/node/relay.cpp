// `trainerd relay` is the far end of a client's SSH connection.

#include <fcntl.h>
#include <poll.h>

#include <array>

#include "base/checksum.h"
#include "base/child.h"
#include "base/console.h"
#include "base/host.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "comm/rpc/blocking_channel.h"
#include "daemon/node/records.h"
#include "daemon/node/serve.h"

namespace trainerd::node {
namespace {

constexpr double kTimeoutSeconds = 10;

std::string read_token() {
  const Descriptor input(dup(STDIN_FILENO));
  std::string token;
  for (const Stopwatch waited; !token.ends_with('\n');) {
    const std::optional<std::string> more = read_some(input, 1);
    if (!more || waited.seconds() > kTimeoutSeconds) throw Failure("no token has come");
    token += *more;
  }
  return std::string(trim(token));
}

// The daemon inherits only these, so that later jobs do not get the first submitter's variables.
std::map<std::string, std::string> daemon_variables() {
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
      .variables = daemon_variables(),
      .descriptors = {{0, nothing.descriptor()}, {1, log.descriptor()}, {2, log.descriptor()}},
      .has_own_session = true,
      .outlives_parent = true,
      .clears_environment = true});
}

// This retries, because another relay may be starting the daemon, or an idle one may be exiting.
Descriptor reach_daemon(const std::string& port_range) {
  const Path log = node_folder() / "daemon.log";
  std::unique_ptr<Child> started;
  for (const Stopwatch waited; waited.seconds() < kTimeoutSeconds; poll(nullptr, 0, 5)) {
    try {
      if (const std::optional<int> port = local_daemon_port())
        return connect_to({"127.0.0.1", *port}, 1);
    } catch (const Failure&) {
      continue;
    }
    if (!started) started = start_daemon(port_range, log);
    if (started->status() && waited.seconds() > 0.5) break;
  }
  const std::string output(trim(read_text_if_readable(log).value_or("")));
  throw Failure("its daemon does not start: {}", output.substr(output.rfind('\n') + 1));
}

bool forward(int from, int to) {
  std::array<char, 1 << 16> bytes{};
  const ssize_t count = read(from, bytes.data(), bytes.size());
  return count > 0 && write_all(to, std::string_view(bytes.data(), count));
}

}  // namespace

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0) return false;
    bytes.remove_prefix(count);
  }
  return true;
}

void relay_to_daemon(const config::ServeConfig& config) {
  print_now(fmt::format("\n{}\n", kWantsToken));
  const std::string token = read_token();
  write_token_if_absent(node_folder() / "tokens" / short_digest(key_for(token, "name")), token);
  std::error_code ignored;
  std::filesystem::current_path("/", ignored);
  const Descriptor daemon = reach_daemon(config.ports);
  fcntl(daemon.number(), F_SETFL, 0);
  print_now(fmt::format("{}\n", kIsReady));

  std::array<pollfd, 2> ends{{{STDIN_FILENO, POLLIN, 0}, {daemon.number(), POLLIN, 0}}};
  while (poll(ends.data(), ends.size(), -1) > 0) {
    if (ends[0].revents != 0 && !forward(STDIN_FILENO, daemon.number())) return;
    if (ends[1].revents != 0 && !forward(daemon.number(), STDOUT_FILENO)) return;
  }
}

}  // namespace trainerd::node
