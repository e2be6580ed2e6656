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

namespace trainerd {
namespace {

constexpr const char* kWantsProgram = "trainerd: wants the program";
constexpr double kSilenceSeconds = 20;

// One line with no backslash or exclamation mark, since the login shell may be csh or fish. Hosts
// that share a home folder may all unpack at once, and one of them wins.
std::string script_for(const TunnelOptions& options) {
  return fmt::format(
      R"(d="${{TRAINERD_CACHE:-${{XDG_CACHE_HOME:-$HOME/.cache}}/trainerd}}/programs/{0}"; )"
      R"(if [ -x "$d/bin/trainerd" ]; then touch "$d"; else )"
      R"(mkdir -p "${{d%/*}}" && t=$(mktemp -d "$d.XXXXXX") || exit; echo; echo {1}; read -r n; )"
      R"(head -c "$n" | tar -xmf - -C "$t" && chmod u+x "$t/bin/trainerd" && )"
      R"({{ mv -T "$t" "$d" 2>/dev/null; }}; rm -rf "$t"; [ -d "$d" ] || exit; fi; )"
      R"(exec "$d/bin/trainerd" {2})",
      own_build(), kWantsProgram, join(options.words, " "));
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
  auto [complaints, their_complaints] = socket_pair();
  socket_ = std::move(ours);
  complaints_ = std::move(complaints);
  // Ctrl-C must not cut the way by which the job is stopped.
  child_.emplace(ChildOptions{
      .words = command_for(options),
      .descriptors = {{0, theirs.number()}, {1, theirs.number()}, {2, their_complaints.number()}},
      .has_own_session = true,
      .outlives_us = true});
  theirs = Descriptor();
  their_complaints = Descriptor();
  try {
    open(options);
  } catch (const Error&) {
    child_->signal(SIGTERM);
    throw;
  }
}

Tunnel::~Tunnel() {
  child_->signal(SIGTERM);
  child_->wait(1);
}

// A login script may print lines of its own.
void Tunnel::open(const TunnelOptions& options) {
  for (std::string line; line != kIsReady; line = next_line()) {
    if (line == kWantsProgram) send_program();
    const std::string token = options.token + "\n";
    if (line == kWantsToken && write(socket_.number(), token.data(), token.size()) < 0)
      give_up("it hung up");
  }
}

std::string Tunnel::next_line() {
  std::string line;
  for (const Stopwatch waited; !line.ends_with('\n'); check(waited.seconds())) {
    const std::optional<std::string> more = read_some(socket_, 0.1, 1);
    if (!more) give_up("it hung up");
    line += *more;
  }
  return std::string(trim(line));
}

void Tunnel::send_program() {
  const int tar = packed_program().number();
  const off_t size = lseek(tar, 0, SEEK_END);
  const std::string count = fmt::format("{}\n", size);
  if (write(socket_.number(), count.data(), count.size()) < 0) give_up("it hung up");
  fcntl(socket_.number(), F_SETFL, O_NONBLOCK);
  Stopwatch waited;
  for (off_t sent = 0; sent < size; check(waited.seconds())) {
    pollfd wanted{socket_.number(), POLLOUT, 0};
    if (poll(&wanted, 1, 100) <= 0) continue;
    if (sendfile(socket_.number(), tar, &sent, size - sent) < 0 && errno != EAGAIN)
      give_up("it hung up");
    waited.lap();
  }
  fcntl(socket_.number(), F_SETFL, 0);
}

void Tunnel::check(double waited_seconds) {
  if (stop_was_requested()) throw Error(ExitStatus::stopped, "stopped on request");
  if (waited_seconds > kSilenceSeconds) give_up("it does not answer");
}

// Its last lines say why, in ssh's words or trainerd's.
void Tunnel::give_up(const std::string& otherwise) {
  constexpr std::size_t kMostLines = 2;
  child_->wait(0.5);
  std::vector<std::string> lines;
  for (std::string line : split(read_some(complaints_, 0, 1 << 16).value_or(""), '\n')) {
    for (const std::string_view start = "trainerd: error: "; line.find(start) != line.npos;) {
      line.erase(line.find(start), start.size());
    }
    if (!trim(line).empty()) lines.push_back(printable(trim(line)));
  }
  if (lines.size() > kMostLines) lines.erase(lines.begin(), lines.end() - kMostLines);
  throw BadInput("{}", lines.empty() ? otherwise : join(lines, " "));
}

}  // namespace trainerd
