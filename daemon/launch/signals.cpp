#include "daemon/launch/signals.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <thread>

namespace trainerd {
namespace {

constexpr std::array kStopSignals{SIGUSR1, SIGUSR2, SIGTERM, SIGINT};

std::atomic<bool> requested = false;
std::atomic<bool> is_asked_to_leave = false;
static_assert(std::atomic<bool>::is_always_lock_free);

}  // namespace

void catch_stop_signals() {
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { requested = true; };
  action.sa_flags = SA_RESTART;
  for (const int signal : kStopSignals) sigaction(signal, &action, nullptr);
  action.sa_handler = [](int /*signal*/) { is_asked_to_leave = true; };
  sigaction(leave_signal(), &action, nullptr);
  // A closed pipe or a file size limit is an error of one write, not the end of the run.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);

  // oneDNN's matrix kernels move their stack into the heap, where a handler's frame would overwrite
  // other data. So one idle thread takes the signals, and all others inherit a mask against them.
  sigset_t held;
  sigemptyset(&held);
  for (const int signal : kStopSignals) sigaddset(&held, signal);
  sigaddset(&held, leave_signal());
  pthread_sigmask(SIG_SETMASK, &held, nullptr);
  std::thread([held] {
    pthread_sigmask(SIG_UNBLOCK, &held, nullptr);
    while (true) pause();
  }).detach();
}

void release_stop_signals() {
  for (const int signal : kStopSignals) std::signal(signal, SIG_DFL);
  if (requested) kill(getpid(), SIGTERM);
}

bool stop_was_requested() { return requested; }
void request_stop() { requested = true; }

// A role of the first release ignores this one.
int leave_signal() { return SIGURG; }
bool leave_was_requested() { return is_asked_to_leave; }

}  // namespace trainerd
