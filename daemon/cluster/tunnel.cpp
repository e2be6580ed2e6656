#include "daemon/cluster/tunnel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/sendfile.h>

#include <csignal>

#include "base/error.h"
#include "base/host.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "daemon/launch/signals.h"
#include "daemon/node/program.h"
#include "daemon/node/serve.h"

namespace trainerd::cluster {
namespace {

constexpr const char* kWantsProgram = "trainerd: wants the program";
constexpr double kSilenceSeconds = 20;

// The script is one line with no backslash or exclamation mark, since the login shell may be csh or
// fish. Hosts that share a home folder may all unpack the program at once, and the first one wins.
std::string script_for(const TunnelOptions& options) {
  return fmt::format(
      R"(d="${{TRAINERD_CACHE:-${{XDG_CACHE_HOME:-$HOME/.cache}}/trainerd}}/programs/{0}"; )"
      R"(if [ -x "$d/bin/trainerd" ]; then touch "$d"; else )"
      R"(mkdir -p "${{d%/*}}" && t=$(mktemp -d "$d.XXXXXX") || exit; echo; echo {1}; read -r n; )"
      R"(head -c "$n" | tar -xmf - -C "$t" && chmod u+x "$t/bin/trainerd" && )"
      R"({{ mv -T "$t" "$d" 2>/dev/null; }}; rm -rf "$t"; [ -d "$d" ] || exit; fi; )"
      R"(exec "$d/bin/trainerd" {2})",
      node::own_build(), kWantsProgram, join(options.words, " "));
}

std::vector<std::string> command_for(const TunnelOptions& options) {
  if (options.host.empty()) {
    if (options.installs_here) return {"sh", "-c", script_for(options)};
    std::vector<std::string> words = options.words;
    words.insert(words.begin(), own_program());
    return words;
  }
  const std::string ssh = options.ssh_command.empty()
                              ? "ssh -T -o BatchMode=yes -o ConnectTimeout=5"
                              : options.ssh_command;
  return {"sh",  "-c",         fmt::format(R"(exec {} "$@")", ssh),
          "ssh", options.host, "sh -c " + shell_quoted(script_for(options))};
}

}  // namespace

Tunnel::Tunnel(const TunnelOptions& options) {
  auto [ours, theirs] = socket_pair();
  auto [errors, their_errors] = socket_pair();
  socket_ = std::move(ours);
  error_output_ = std::move(errors);
  // ssh gets its own session, since Ctrl-C must not kill the connection that stops the job.
  child_.emplace(ChildOptions{
      .words = command_for(options),
      .descriptors = {{0, theirs.number()}, {1, theirs.number()}, {2, their_errors.number()}},
      .has_own_session = true,
      .outlives_parent = true});
  theirs = Descriptor();
  their_errors = Descriptor();
  try {
    // A login script may print lines of its own, so unknown lines are skipped.
    for (std::string line; line != node::kIsReady; line = read_line(kSilenceSeconds)) {
      if (line == kWantsProgram) send_program();
      if (line == node::kWantsToken) write_line(options.token);
    }
  } catch (const Error&) {
    child_->signal(SIGTERM);
    throw;
  }
}

Tunnel::~Tunnel() {
  child_->signal(SIGTERM);
  child_->wait(1);
}

void Tunnel::write_line(const std::string& line) {
  const std::string text = line + "\n";
  if (!node::write_all(socket_.number(), text)) fail("it hung up");
}

std::string Tunnel::read_line(double timeout_seconds) {
  constexpr std::size_t kMaxBytes = 1 << 20;
  std::string line;
  for (const Stopwatch waited; !line.ends_with('\n');) {
    const std::optional<std::string> more = read_some(socket_, 0.1, 1);
    if (!more) fail("it hung up");
    line += *more;
    check_timeout(waited.seconds() > timeout_seconds || line.size() > kMaxBytes);
  }
  return std::string(trim(line));
}

void Tunnel::send_program() {
  const int tar = node::packed_program().number();
  const off_t size = lseek(tar, 0, SEEK_END);
  write_line(std::to_string(size));
  fcntl(socket_.number(), F_SETFL, O_NONBLOCK);
  Stopwatch waited;
  for (off_t sent = 0; sent < size; check_timeout(waited.seconds() > kSilenceSeconds)) {
    pollfd wanted{socket_.number(), POLLOUT, 0};
    if (poll(&wanted, 1, 100) <= 0) continue;
    if (sendfile(socket_.number(), tar, &sent, size - sent) < 0 && errno != EAGAIN)
      fail("it hung up");
    waited.lap();
  }
  fcntl(socket_.number(), F_SETFL, 0);
}

void Tunnel::check_timeout(bool has_expired) {
  if (launch::stop_was_requested()) throw Error(ExitStatus::stopped, "stopped on request");
  if (has_expired) fail("it does not answer");
}

// The last lines of the error output give the cause, in ssh's words or trainerd's.
void Tunnel::fail(const std::string& otherwise) {
  constexpr std::size_t kMaxLines = 2;
  child_->wait(0.5);
  std::vector<std::string> lines;
  for (std::string line : split(read_some(error_output_, 0, 1 << 16).value_or(""), '\n')) {
    for (const std::string_view start = "trainerd: error: "; line.find(start) != line.npos;) {
      line.erase(line.find(start), start.size());
    }
    if (!trim(line).empty()) lines.push_back(printable(trim(line)));
  }
  if (lines.size() > kMaxLines) lines.erase(lines.begin(), lines.end() - kMaxLines);
  throw BadInput("{}", lines.empty() ? otherwise : join(lines, " "));
}

}  // namespace trainerd::cluster
