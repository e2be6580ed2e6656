#include "base/child.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <thread>

#include "base/error.h"
#include "base/file.h"
#include "base/resource_limits.h"
#include "base/stopwatch.h"

namespace trainerd {
namespace {

std::vector<std::string> environment_for(const ChildOptions& options) {
  const auto& variables = options.variables;
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr && !options.clears_environment; ++entry) {
    const std::string text = *entry;
    if (!variables.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : variables) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  for (std::size_t i = 0; i < texts.size(); ++i) pointers[i] = texts[i].data();
  return pointers;
}

// This runs between fork and exec, where nothing may allocate memory.
void prepare(const ChildOptions& options, pid_t parent,
             const std::vector<std::pair<int, Descriptor>>& moves) {
  if (!options.outlives_parent) prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (!options.outlives_parent && getppid() != parent) _exit(1);
  if (options.has_own_session) setsid();
  sigset_t held;
  options.blocks_signals ? sigfillset(&held) : sigemptyset(&held);
  sigprocmask(SIG_SETMASK, &held, nullptr);
  for (const auto& [theirs, ours] : moves) dup2(ours.number(), theirs);
}

}  // namespace

Child::Child(const ChildOptions& options) : outlives_us_(options.outlives_parent) {
  constexpr int kFirstSpareDescriptor = 10;
  std::vector<std::string> words = options.words;
  std::vector<std::string> variables = environment_for(options);
  const std::vector<char*> arguments = pointers_to(words);
  const std::vector<char*> environment = pointers_to(variables);
  std::vector<std::pair<int, Descriptor>> moves;
  moves.reserve(options.descriptors.size());
  for (const auto& [theirs, ours] : options.descriptors) {
    moves.emplace_back(theirs, fcntl(ours, F_DUPFD_CLOEXEC, kFirstSpareDescriptor));
  }
  auto [report, low_reporter] = socket_pair();
  Descriptor reporter(fcntl(low_reporter.number(), F_DUPFD_CLOEXEC, kFirstSpareDescriptor));
  low_reporter = Descriptor();

  const pid_t parent = getpid();
  pid_ = fork();
  int error = errno;
  if (pid_ == 0) {
    prepare(options, parent, moves);
    execvpe(options.is_own_program ? "/proc/self/exe" : arguments[0], arguments.data(),
            environment.data());
    error = errno;
    _exit(write(reporter.number(), &error, sizeof error) > 0 ? 127 : 126);
  }
  reporter = Descriptor();
  if (pid_ > 0 && read(report.number(), &error, sizeof error) <= 0) return;
  if (pid_ > 0) waitpid(pid_, nullptr, 0);
  throw Failure("cannot run {}: {}", words[0],
                explain_with_limits(std::system_error(error, std::generic_category())));
}

Child::~Child() {
  if (outlives_us_) return;
  signal(SIGKILL);
  wait(1);  // A process that is stuck on a hung disk may never exit.
}

std::optional<int> Child::status() {
  int status = 0;
  if (!status_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    status_ = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
  }
  return status_;
}

std::optional<int> Child::wait(double seconds) {
  for (const Stopwatch waited; !status() && waited.seconds() < seconds;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return status_;
}

void Child::signal(int number) {
  if (!status()) kill(pid_, number);
}

std::pair<Descriptor, Descriptor> socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Failure("cannot make a socket: {}", system_error_text());
  }
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::optional<std::string> read_some(const Descriptor& from, double seconds,
                                     std::size_t max_bytes) {
  pollfd wanted{from.number(), POLLIN, 0};
  if (poll(&wanted, 1, static_cast<int>(1000 * seconds)) <= 0) return "";
  std::string bytes(max_bytes, '\0');
  const ssize_t count = read(from.number(), bytes.data(), max_bytes);
  if (count <= 0) return std::nullopt;
  bytes.resize(count);
  return bytes;
}

std::optional<std::string> output_of(const std::vector<std::string>& words, double seconds) try {
  auto [ours, theirs] = socket_pair();
  const File nowhere = File::for_appending("/dev/null");
  Child child({.words = words, .descriptors = {{1, theirs.number()}, {2, nowhere.descriptor()}}});
  theirs = Descriptor();
  std::string output;
  for (const Stopwatch waited; waited.seconds() < seconds;) {
    const std::optional<std::string> more = read_some(ours, 0.1);
    if (!more) return child.wait(seconds) == 0 ? std::optional(output) : std::nullopt;
    output += *more;
  }
  return std::nullopt;
} catch (const Failure&) {
  return std::nullopt;
}

}  // namespace trainerd
