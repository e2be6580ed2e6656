#include "daemon/launch/signals.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <thread>

namespace trainerd::launch {
namespace {

constexpr std::array kStopSignals{SIGUSR1, SIGUSR2, SIGTERM, SIGINT};

std::atomic<bool> is_stop_requested = false;
std::atomic<bool> is_leave_requested = false;
static_assert(std::atomic<bool>::is_always_lock_free);

}  // namespace

void catch_stop_signals() {
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { is_stop_requested = true; };
  action.sa_flags = SA_RESTART;
  for (const int signal : kStopSignals) sigaction(signal, &action, nullptr);
  action.sa_handler = [](int /*signal*/) { is_leave_requested = true; };
  sigaction(leave_signal(), &action, nullptr);
  // A closed pipe or a file size limit must fail one write, not kill the process.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);

  // oneDNN's matrix kernels move their stack into the heap, where a handler's frame would overwrite
  // other data. So one idle thread takes the signals, and all other threads block them.
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : kStopSignals) sigaddset(&blocked, signal);
  sigaddset(&blocked, leave_signal());
  sigaddset(&blocked, SIGHUP);
  pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
  std::thread([blocked] {
    pthread_sigmask(SIG_UNBLOCK, &blocked, nullptr);
    while (true) pause();
  }).detach();
}

void stop_on_hangup() {
  struct sigaction action {};
  sigaction(SIGHUP, nullptr, &action);
  if (action.sa_handler == SIG_IGN) return;  // The user has asked for that, as with nohup.
  sigaction(SIGTERM, nullptr, &action);
  sigaction(SIGHUP, &action, nullptr);
}

void release_stop_signals() {
  for (const int signal : kStopSignals) std::signal(signal, SIG_DFL);
  if (is_stop_requested) kill(getpid(), SIGTERM);
}

bool stop_was_requested() { return is_stop_requested; }
void request_stop() { is_stop_requested = true; }

// SIGURG is ignored by default, so it does not kill a role of the first release.
int leave_signal() { return SIGURG; }
bool leave_was_requested() { return is_leave_requested; }

}  // namespace trainerd::launch
