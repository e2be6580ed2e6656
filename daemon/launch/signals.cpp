#include "daemon/launch/signals.h"

#include <array>
#include <atomic>
#include <csignal>

namespace trainerd {
namespace {

constexpr std::array kStopSignals{SIGUSR1, SIGUSR2, SIGTERM, SIGINT};

std::atomic<bool> requested = false;
static_assert(std::atomic<bool>::is_always_lock_free);

}  // namespace

void catch_stop_signals() {
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { requested = true; };
  action.sa_flags = SA_RESTART;
  for (const int signal : kStopSignals) sigaction(signal, &action, nullptr);
  // A closed pipe or a file size limit is an error of one write, not the end of the run.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // A role starts with its signals held, so that an early one does not kill it.
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

void release_stop_signals() {
  for (const int signal : kStopSignals) std::signal(signal, SIG_DFL);
  if (requested) std::raise(SIGTERM);
}

bool stop_was_requested() { return requested; }
void request_stop() { requested = true; }

}  // namespace trainerd
