#include "comm/mpi_watch.h"

#include <unistd.h>

#include <algorithm>

#include "base/host.h"
#include "base/log.h"

namespace trainerd {
namespace {

constexpr double kPollSeconds = 0.02;
constexpr double kBeatSeconds = 0.5;
constexpr double kSpeakingSeconds = 2;  // Rank 1's start on the others, when rank 0 is silent.

template <std::size_t Size>
void fill(std::array<char, Size>& field, const std::string& text) {
  field.fill(0);
  text.copy(field.data(), Size - 1);
}

}  // namespace

MpiWatch::MpiWatch(OpenMpi& mpi, Activity& activity)
    : mpi_(mpi), activity_(activity), peers_(mpi.rank() == 0 ? mpi.size() - 1 : 1) {
  own_.rank = mpi.rank();
  own_.pid = getpid();
  fill(own_.host, host_name());
  for (int i = 0; i < std::ssize(peers_); ++i) peers_[i].heard.rank = mpi.rank() == 0 ? i + 1 : 0;
}

std::optional<Ending> MpiWatch::poll(double timeout, double patience) {
  if (since_poll_.seconds() < kPollSeconds) return std::nullopt;
  // Time in which this process did not run counts for nothing.
  const double beat = timeout > 0 ? std::min(kBeatSeconds, timeout / 10) : kBeatSeconds;
  const double seconds = std::min(since_poll_.lap(), std::max(beat, 0.1));
  for (Pulse pulse; mpi_.try_receive(std::as_writable_bytes(std::span(&pulse, 1)));) {
    Peer& peer = peers_.at(std::max(pulse.rank - 1, 0));
    peer.heard = pulse;
    peer.silence = 0;
    if (pulse.reason[0] != 0) return Ending{ExitStatus::failed, pulse.reason.data(), true};
  }
  const Activity::Reading activity = activity_.read(seconds);
  fill(own_.doing, activity.doing);
  own_.waits = activity.waits;
  own_.seconds = activity.seconds;

  const double longest = timeout + (mpi_.rank() > 1 ? kSpeakingSeconds : 0);
  for (Peer& peer : peers_) {
    peer.silence += timeout > 0 && !peer.heard.is_last ? seconds : 0;
    if (peer.silence <= longest) continue;
    return Ending{ExitStatus::failed,
                  fmt::format("{} has been silent for {:g} s, so it is dead or frozen. The same "
                              "command goes on from the last checkpoint",
                              name_of(peer.heard), timeout)};
  }
  next_beat_ -= seconds;
  if (next_beat_ > 0 || own_.is_last) return std::nullopt;
  next_beat_ = beat;
  for (Peer& peer : peers_) send(peer);
  return mpi_.rank() == 0 && timeout > 0 ? check_holdups(timeout, patience) : std::nullopt;
}

std::optional<Ending> MpiWatch::check_holdups(double timeout, double patience) {
  std::vector<HoldupWatch::Worker> workers;
  const auto add = [&](const Pulse& pulse) {
    workers.push_back({name_of(pulse), {pulse.doing.data(), pulse.waits, pulse.seconds}});
  };
  add(own_);
  for (const Peer& peer : peers_) {
    if (peer.silence > 3 * kBeatSeconds || peer.heard.is_last || peer.heard.pid == 0)
      return std::nullopt;
    add(peer.heard);
  }
  const auto holdup = holdups_.check(workers, timeout, patience);
  if (holdup && holdup->is_fatal) return Ending{ExitStatus::failed, holdup->text};
  if (holdup) log_warning(holdup->text);
  return std::nullopt;
}

void MpiWatch::send(Peer& peer) {
  if (peer.sending != nullptr && !mpi_.is_finished(peer.sending)) return;
  peer.sent = own_;
  peer.sending = mpi_.send(std::as_bytes(std::span(&peer.sent, 1)), peer.heard.rank);
}

void MpiWatch::close(const std::string& reason) {
  own_.is_last = true;
  fill(own_.reason, reason);
  // From a buffer of its own, since the one before may still be under way.
  last_ = own_;
  for (Peer& peer : peers_) {
    OpenMpi::Request request = mpi_.send(std::as_bytes(std::span(&last_, 1)), peer.heard.rank);
    mpi_.is_finished(request);
  }
}

bool MpiWatch::have_all_closed() const {
  return std::all_of(peers_.begin(), peers_.end(), [](const Peer& p) { return p.heard.is_last; });
}

std::string MpiWatch::name_of(const Pulse& pulse) {
  if (pulse.pid == 0) return fmt::format("rank {}", pulse.rank);
  return fmt::format("rank {} on {} (process {})", pulse.rank, pulse.host.data(), pulse.pid);
}

}  // namespace trainerd
